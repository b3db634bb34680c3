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

// A volume holds the copies, and a directory for the guest that is named after its build. Commands see only the copies.
const (
	copiesDir   = "copies"
	guestPrefix = "guest-"
	// These lie in the guest's directory. The last is unpacked last, and so shows that the others are whole.
	programName, librariesName, completeName = "paddock", "lib", "complete"
)

// A volume holds all of a container's files on the engine's side, so the engine needs none of the host's.
type volume struct {
	name string
	// dir is where the container has it.
	dir string
	// guest is in the host's terms, and guestDir is the name of its directory in the volume.
	guest    binary.Guest
	guestDir string
	user     protocol.User
}

// openVolume makes the site's volume, unless the engine has it.
func openVolume(ctx context.Context, client *dockerapi.Client, site wall.Site) (*volume, error) {
	guest, err := binary.Find(site.Host, site.Store.Cache, runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(guest.Path)
	if err != nil {
		return nil, err
	}
	build := sha256.Sum256([]byte(host.Stamp(guest.Path, info)))
	v := &volume{
		name: site.Volume.Name, dir: randomDir(), guest: guest, guestDir: fmt.Sprintf("%s%x", guestPrefix, build[:8]),
		user: protocol.User{UID: site.Host.UID, GID: site.Host.GID},
	}
	if v.name != "" {
		err = client.FindVolume(ctx, v.name)
	}
	if v.name == "" || errors.Is(err, dockerapi.ErrNotFound) {
		v.name, err = createVolume(ctx, client, site)
	}
	if err != nil {
		return nil, fmt.Errorf("making the sandbox's volume: %w", err)
	}
	return v, nil
}

func createVolume(ctx context.Context, client *dockerapi.Client, site wall.Site) (name string, err error) {
	arch, err := client.Architecture(ctx)
	if err != nil {
		return "", err
	}
	if arch != runtime.GOARCH {
		return "", msg.WithHint(fmt.Errorf("the engine's machine is %s, and paddock's images are for this one, %s", msg.Escape(msg.Clip(arch)), runtime.GOARCH),
			"use an engine with the same kind of processor, or run paddock on that machine")
	}
	if name, err = site.NewVolume(); err != nil {
		return "", err
	}
	return name, client.CreateVolume(ctx, name, labels(site))
}

// placedGuest returns the guest in the container's terms.
func (v *volume) placedGuest() binary.Guest {
	placed := binary.Guest{Path: path.Join(v.dir, v.guestDir, programName)}
	if v.guest.Libraries != "" {
		placed.Libraries = path.Join(v.dir, v.guestDir, librariesName)
	}
	return placed
}

// mount gives a container the volume, and the guest in it as its program.
func (v *volume) mount(c *dockerapi.Container) {
	guest := v.placedGuest()
	c.Entrypoint = []string{guest.Path}
	if guest.Libraries != "" {
		c.Entrypoint = []string{binary.Loader(guest.Libraries), guest.Path}
	}
	c.Labels[volumeLabel] = v.name
	c.HostConfig.Mounts = []dockerapi.Mount{{Type: "volume", Source: v.name, Target: v.dir}}
	// The guest writes the first copies before it has the user's id.
	c.HostConfig.CapAdd = append(c.HostConfig.CapAdd, "CHOWN", "FOWNER")
}

func (v *volume) configure(c *dockerapi.Container) {
	v.mount(c)
	c.Cmd = append(c.Cmd, volumeRole, path.Join(v.dir, v.guestDir), strconv.Itoa(v.user.UID), strconv.Itoa(v.user.GID))
}

// fill sends the guest, unless the volume has this build of it.
func (v *volume) fill(ctx context.Context, client *dockerapi.Client, container string) error {
	_, err := client.Stat(ctx, container, path.Join(v.dir, v.guestDir, completeName))
	if !errors.Is(err, dockerapi.ErrNotFound) {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(v.packGuest(w)) }()
	return client.Unpack(ctx, container, v.dir, r)
}

func (v *volume) packGuest(w io.Writer) error {
	dirs, files := []string{v.guestDir}, map[string]string{programName: v.guest.Path}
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
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, f)
	return err
}

// judge has nothing to refuse: without its volume the guest could not have started.
func (v *volume) judge(r report) (protocol.User, error) {
	if r.Rootless {
		return protocol.User{}, nil
	}
	return v.user, nil
}

func (v *volume) adapt(mounts []layout.Mount) []layout.Mount {
	return slices.Concat(mounts, v.placedGuest().Mounts())
}
