package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// A handle holds everything that is needed to start another container on a volume. It is stored as JSON, so its format
// must stay readable.
type handle struct {
	Engine string `json:"engine"`
	Volume string `json:"volume"`
	// Identity identifies the engine that answered at the address when the handle was made, and that therefore has the
	// volume.
	Identity string `json:"identity"`
	// Images are the names under which the engine may have the sandbox's image.
	Images    []string `json:"images"`
	GuestDir  string   `json:"guest_dir"`
	Libraries string   `json:"libraries,omitempty"`
}

// A remoteEnclosure is an enclosure whose files are in a volume.
type remoteEnclosure struct {
	*enclosure
	volume   *volume
	identity string
}

func (r remoteEnclosure) Copies() string { return path.Join(r.volume.dir, copiesDir) }

func (r remoteEnclosure) Handle() string {
	v := r.volume
	data, _ := json.Marshal(handle{r.client.Address, v.name, r.identity, []string{r.image.ID, r.image.loadedAs}, v.guestDir, v.guest.Libraries})
	return string(data)
}

// Abandon destroys the container. There is no need to leave it running, because the work is in the volume.
func (r remoteEnclosure) Abandon() error { return r.Destroy(true) }

// openHandle decodes a stored handle, and connects to its engine.
func openHandle(ctx context.Context, h host.Host, stored string) (handle, *dockerapi.Client, error) {
	var found handle
	if err := json.Unmarshal([]byte(stored), &found); err != nil || !strings.HasPrefix(found.Volume, namePrefix) {
		return found, nil, fmt.Errorf("%s does not name a paddock volume", msg.Escape(stored))
	}
	client, err := dockerapi.ConnectTo(ctx, h, found.Engine)
	return found, client, err
}

// Reopen removes any container that still uses the volume, and starts a new one that only serves the copies.
func (Wall) Reopen(ctx context.Context, h host.Host, stored string) (io.ReadWriteCloser, error) {
	found, client, err := openHandle(ctx, h, stored)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	err = client.FindVolume(ctx, found.Volume)
	if errors.Is(err, dockerapi.ErrNotFound) {
		return nil, missingVolumeError(ctx, client, found)
	}
	if err != nil {
		return nil, err
	}
	if err := removeVolumeContainers(ctx, client, found.Volume); err != nil {
		return nil, err
	}
	return serveCopies(ctx, client, found)
}

// missingVolumeError explains why the engine does not have the volume. The result is wall.ErrGone only if this is the
// same engine that had it.
func missingVolumeError(ctx context.Context, client *dockerapi.Client, found handle) error {
	identity, err := client.Identity(ctx)
	if err != nil {
		return err
	}
	if identity != found.Identity {
		return fmt.Errorf("the engine that has the volume cannot be reached: another one now answers at %s", msg.Escape(found.Engine))
	}
	return fmt.Errorf("the volume %s %w", found.Volume, wall.ErrGone)
}

// serveCopies starts a container that serves the volume's copies, and returns its stream. It needs no claim: if it is
// interrupted, the container is found by its label, like any other that uses the volume.
func serveCopies(ctx context.Context, client *dockerapi.Client, found handle) (io.ReadWriteCloser, error) {
	image, err := firstImage(ctx, client, found.Images...)
	if err != nil {
		return nil, fmt.Errorf("its volume needs the sandbox's image, which the next start gives the engine again: %w", err)
	}
	v := &volume{name: found.Volume, dir: randomDir(), guest: binary.Guest{Libraries: found.Libraries}, guestDir: found.GuestDir}
	config, name := newContainer(client, image, map[string]string{}), randomName()
	v.mount(&config)
	config.Cmd = append(config.Cmd, fetchRole, path.Join(v.dir, copiesDir))
	if err := client.Create(ctx, name, config); err != nil {
		return nil, err
	}
	attachment, err := client.Attach(ctx, name, io.Discard)
	if err != nil {
		return nil, err
	}
	if err := client.Start(ctx, name); err != nil {
		return nil, errors.Join(err, attachment.Close())
	}
	return attachment, nil
}

// Discard removes the containers that use the volume, and keeps the volume.
func (Wall) Discard(ctx context.Context, h host.Host, stored string) error {
	found, client, err := openHandle(ctx, h, stored)
	if err != nil {
		return err
	}
	defer client.Close()
	return removeVolumeContainers(ctx, client, found.Volume)
}

// RemoveVolume removes the containers that use a volume, and then the volume.
func (Wall) RemoveVolume(ctx context.Context, h host.Host, stored wall.Volume) error {
	client, err := dockerapi.ConnectTo(ctx, h, stored.Place)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := removeVolumeContainers(ctx, client, stored.Name); err != nil {
		return err
	}
	return retryRemoval(ctx, func(ctx context.Context) error { return client.RemoveVolume(ctx, stored.Name) })
}

// removeVolumeContainers removes every container that uses the volume.
func removeVolumeContainers(ctx context.Context, client *dockerapi.Client, volume string) error {
	return retryRemoval(ctx, func(ctx context.Context) error {
		ids, err := client.ContainersWithLabel(ctx, volumeLabel+"="+volume)
		if err != nil {
			return err
		}
		for _, id := range ids {
			if err := client.Remove(ctx, id); err != nil && !errors.Is(err, dockerapi.ErrNotFound) {
				return err
			}
		}
		return nil
	})
}
