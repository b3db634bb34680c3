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

// A handle is all that it takes to start another container on a volume. It is stored as JSON.
type handle struct {
	Engine string `json:"engine"`
	Volume string `json:"volume"`
	// Identity is that of the engine which had the address, and so has the volume.
	Identity string `json:"identity"`
	// Images are the names by which the engine may have the image.
	Images    []string `json:"images"`
	GuestDir  string   `json:"guest_dir"`
	Libraries string   `json:"libraries,omitempty"`
}

// A remote is an enclosure whose files are in a volume.
type remote struct {
	*enclosure
	volume   *volume
	identity string
}

func (r remote) Copies() string { return path.Join(r.volume.dir, copiesDir) }

func (r remote) Handle() string {
	v := r.volume
	data, _ := json.Marshal(handle{r.client.Address, v.name, r.identity, []string{r.image.ID, r.image.loadedAs}, v.guestDir, v.guest.Libraries})
	return string(data)
}

// Abandon need not leave the container, as the work is in the volume.
func (r remote) Abandon() error { return r.Destroy(true) }

func openHandle(ctx context.Context, h host.Host, stored string) (handle, *dockerapi.Client, error) {
	var found handle
	if err := json.Unmarshal([]byte(stored), &found); err != nil || !strings.HasPrefix(found.Volume, namePrefix) {
		return found, nil, fmt.Errorf("%s names no volume of paddock's", msg.Escape(stored))
	}
	client, err := dockerapi.ConnectTo(ctx, h, found.Engine)
	return found, client, err
}

// Reopen ends whatever still runs on the volume, and starts a container that only serves its copies.
func (Wall) Reopen(ctx context.Context, h host.Host, stored string) (io.ReadWriteCloser, error) {
	found, client, err := openHandle(ctx, h, stored)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	err = client.FindVolume(ctx, found.Volume)
	if errors.Is(err, dockerapi.ErrNotFound) {
		return nil, missingVolume(ctx, client, found)
	} else if err != nil {
		return nil, err
	}
	if err := removeUsers(ctx, client, found.Volume); err != nil {
		return nil, err
	}
	return serveCopies(ctx, client, found)
}

// missingVolume returns why an engine lacks the volume. It is gone only if this is the engine that had it.
func missingVolume(ctx context.Context, client *dockerapi.Client, found handle) error {
	identity, err := client.Identity(ctx)
	if err != nil {
		return err
	}
	if identity != found.Identity {
		return fmt.Errorf("the engine that has the volume cannot be reached: another one now answers at %s", msg.Escape(found.Engine))
	}
	return fmt.Errorf("the volume %s %w", found.Volume, wall.ErrGone)
}

// serveCopies takes no claim. If it is cut short, the container is found by its label, as any other on the volume.
func serveCopies(ctx context.Context, client *dockerapi.Client, found handle) (io.ReadWriteCloser, error) {
	image, err := firstImage(ctx, client, found.Images...)
	if err != nil {
		return nil, fmt.Errorf("its volume needs the sandbox's image, which the next start gives the engine again: %w", err)
	}
	v := &volume{name: found.Volume, dir: randomDir(), guest: binary.Guest{Libraries: found.Libraries}, guestDir: found.GuestDir}
	c, name := newContainer(client, image, map[string]string{}), randomName()
	v.mount(&c)
	c.Cmd = append(c.Cmd, fetchRole, path.Join(v.dir, copiesDir))
	if err := client.Create(ctx, name, c); err != nil {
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

// Discard removes the containers on the volume, which stays.
func (Wall) Discard(ctx context.Context, h host.Host, stored string) error {
	found, client, err := openHandle(ctx, h, stored)
	if err != nil {
		return err
	}
	defer client.Close()
	return removeUsers(ctx, client, found.Volume)
}

// RemoveVolume removes the containers on a volume, and then that.
func (Wall) RemoveVolume(ctx context.Context, h host.Host, v wall.Volume) error {
	client, err := dockerapi.ConnectTo(ctx, h, v.Place)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := removeUsers(ctx, client, v.Name); err != nil {
		return err
	}
	return keepAsking(ctx, func(ctx context.Context) error { return client.RemoveVolume(ctx, v.Name) })
}

// removeUsers removes the containers that have a volume.
func removeUsers(ctx context.Context, client *dockerapi.Client, volume string) error {
	return keepAsking(ctx, func(ctx context.Context) error {
		ids, err := client.Labelled(ctx, volumeLabel+"="+volume)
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
