package docker

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// A volume has two directories: one for the copies, and one for the guest, which is named after the guest's build.
// Commands see only the copies.
const (
	copiesDir   = "copies"
	guestPrefix = "guest-"

	// These names are in the guest's directory. completeName is unpacked last, so it proves that the rest is complete.
	programName   = "paddock"
	librariesName = "lib"
	completeName  = "complete"
)

// A volume holds all of a container's files on the engine's side, so that the engine needs no access to the host's
// files.
type volume struct {
	name string
	// dir is the volume's mount point in the container.
	dir string
	// guest has the paths of the guest's binary on the host. guestDir is the name of its directory in the volume.
	guest    binary.Guest
	guestDir string
	user     protocol.User
}

// openVolume returns the sandbox's volume, and creates it if the engine does not have it.
func openVolume(ctx context.Context, client *dockerapi.Client, opts wall.StartOptions) (*volume, error) {
	guest, err := binary.Find(opts.Host, opts.Store.Cache, runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(guest.Path)
	if err != nil {
		return nil, err
	}
	build := sha256.Sum256([]byte(host.Stamp(guest.Path, info)))
	vol := &volume{
		name: opts.Volume.Name, dir: randomDir(), guest: guest, guestDir: fmt.Sprintf("%s%x", guestPrefix, build[:8]),
		user: protocol.User{UID: opts.Host.UID, GID: opts.Host.GID},
	}
	if vol.name != "" {
		err = client.FindVolume(ctx, vol.name)
	}
	if vol.name == "" || errors.Is(err, dockerapi.ErrNotFound) {
		vol.name, err = createVolume(ctx, client, opts)
	}
	if err != nil {
		return nil, fmt.Errorf("making the sandbox's volume: %w", err)
	}
	return vol, nil
}

// createVolume creates a volume with a new name. It fails if the engine's machine has a different architecture.
func createVolume(ctx context.Context, client *dockerapi.Client, opts wall.StartOptions) (name string, err error) {
	arch, err := client.Architecture(ctx)
	if err != nil {
		return "", err
	}
	if arch != runtime.GOARCH {
		return "", msg.WithHint(fmt.Errorf("the engine's machine is %s, and paddock's images are for this one, %s", msg.Escape(msg.Clip(arch)), runtime.GOARCH),
			"use an engine with the same kind of processor, or run paddock on that machine")
	}
	if name, err = opts.NewVolume(); err != nil {
		return "", err
	}
	return name, client.CreateVolume(ctx, name, labels(opts))
}

// containerGuest returns the paths of the guest's binary and libraries in the container.
func (v *volume) containerGuest() binary.Guest {
	placed := binary.Guest{Path: path.Join(v.dir, v.guestDir, programName)}
	if v.guest.Libraries != "" {
		placed.Libraries = path.Join(v.dir, v.guestDir, librariesName)
	}
	return placed
}

// mount adds the volume to a container, and makes the guest in the volume its entry point.
func (v *volume) mount(config *dockerapi.Container) {
	guest := v.containerGuest()
	config.Entrypoint = []string{guest.Path}
	if guest.Libraries != "" {
		config.Entrypoint = []string{binary.Loader(guest.Libraries), guest.Path}
	}
	config.Labels[volumeLabel] = v.name
	config.HostConfig.Mounts = []dockerapi.Mount{{Type: "volume", Source: v.name, Target: v.dir}}
	// The guest needs these because it writes the first copies before it switches to the user's id.
	config.HostConfig.CapAdd = append(config.HostConfig.CapAdd, "CHOWN", "FOWNER")
}

func (v *volume) configure(config *dockerapi.Container) {
	v.mount(config)
	config.Cmd = append(config.Cmd, volumeRole, path.Join(v.dir, v.guestDir), strconv.Itoa(v.user.UID), strconv.Itoa(v.user.GID))
}

// populate uploads the guest, unless the volume already has this build.
func (v *volume) populate(ctx context.Context, client *dockerapi.Client, container string) error {
	_, err := client.Stat(ctx, container, path.Join(v.dir, v.guestDir, completeName))
	if !errors.Is(err, dockerapi.ErrNotFound) {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(v.packGuest(w)) }()
	return client.Unpack(ctx, container, v.dir, r)
}

// packGuest writes the guest's directory to w as a tar archive.
func (v *volume) packGuest(w io.Writer) error {
	dirs := []string{v.guestDir}
	files := map[string]string{programName: v.guest.Path}
	if v.guest.Libraries != "" {
		libraries, err := os.ReadDir(v.guest.Libraries)
		if err != nil {
			return err
		}
		dirs = append(dirs, path.Join(v.guestDir, librariesName))
		for _, library := range libraries {
			files[path.Join(librariesName, library.Name())] = filepath.Join(v.guest.Libraries, library.Name())
		}
	}
	archive := tar.NewWriter(w)
	for _, dir := range dirs {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}); err != nil {
			return err
		}
	}
	for name, source := range files {
		if err := packProgram(archive, path.Join(v.guestDir, name), source); err != nil {
			return err
		}
	}
	if err := archive.WriteHeader(&tar.Header{Name: path.Join(v.guestDir, completeName), Mode: 0o644}); err != nil {
		return err
	}
	return archive.Close()
}

func packProgram(archive *tar.Writer, name, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}

// checkReport never fails, because the guest could not have started without its volume.
func (v *volume) checkReport(r report) (protocol.User, error) {
	if r.Rootless {
		return protocol.User{}, nil
	}
	return v.user, nil
}

func (v *volume) adaptMounts(mounts []layout.Mount) []layout.Mount {
	return slices.Concat(mounts, v.containerGuest().Mounts())
}
