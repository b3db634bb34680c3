// Package docker is the wall that is a container of Docker or Podman. Start at [Wall.Start].
//
// The container has no network, and the guest is its only program: it builds the same tree as behind
// any wall, on the image. The link is the attach stream. An engine on this machine mounts the host's files aside, in a stage.
// Any other keeps the guest and copies of those files in a volume, and the enclosure is then a [wall.Remote].
//
// The engine is trusted, but not to have done what it was asked: before the link begins, the guest
// reports what it finds, and nothing runs unless that fits. The image is hostile.
package docker

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Wall starts guests in containers.
type Wall struct{}

// unavailable marks a failure to connect, unless the user has given up.
func unavailable(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", wall.ErrUnavailable, err)
	}
	return err
}

// Check asks whether an engine answers.
func (Wall) Check(ctx context.Context, h host.Host) (string, error) {
	client, err := dockerapi.Connect(ctx, h)
	if err != nil {
		return "", unavailable(ctx, err)
	}
	defer client.Close()
	return client.Name() + " at " + msg.Escape(client.Address), nil
}

// Start starts a guest.
func (Wall) Start(ctx context.Context, site wall.Site) (wall.Enclosure, error) {
	client, err := connectFor(ctx, site)
	if err != nil {
		return nil, err
	}
	e := &enclosure{client: client, limits: site.Spec.Limits}
	// An engine is slow to describe itself, so it does that while the container starts.
	var identity string
	var asking errgroup.Group
	if site.Volume.Place != "" {
		asking.Go(func() (err error) {
			identity, err = client.Identity(ctx)
			return err
		})
	}
	err = e.start(ctx, site)
	if failure := asking.Wait(); err == nil && failure != nil {
		err = e.refused("identifying the engine of", failure)
	}
	if errors.Is(err, errBlind) || errors.Is(err, dockerapi.ErrNoSource) && site.Volume.Place == "" {
		err = switchToVolume(site, client)
	}
	if err != nil {
		return nil, errors.Join(err, e.Destroy(true))
	}
	if v, ok := e.files.(*volume); ok {
		return remote{e, v, identity}, nil
	}
	return e, nil
}

// connectFor reaches the engine of the site's volume, if it has one.
func connectFor(ctx context.Context, site wall.Site) (*dockerapi.Client, error) {
	if site.Volume.Place == "" {
		client, err := dockerapi.Connect(ctx, site.Host)
		return client, unavailable(ctx, err)
	}
	client, err := dockerapi.ConnectTo(ctx, site.Host, site.Volume.Place)
	return client, unavailable(ctx, err)
}

func (e *enclosure) start(ctx context.Context, site wall.Site) (err error) {
	sweep(ctx, e.client, site.Store)
	if e.image, err = findImage(ctx, e.client, site); err != nil {
		return err
	}
	setup, err := site.Setup()
	if err != nil {
		return err
	}
	if site.Volume.Place != "" {
		if e.files, err = openVolume(ctx, e.client, site); err != nil {
			return err
		}
	}
	if e.claim, err = newClaim(e.client, site); err != nil {
		return err
	}
	if e.files == nil {
		if e.files, err = newStage(setup.Mounts, e.claim.path(), e.client.Podman); err != nil {
			return err
		}
	}
	if err := e.claim.create(ctx, e.container(site)); err != nil {
		return e.refused("making", err)
	}
	if err := e.files.fill(ctx, e.client, e.claim.name); err != nil {
		return e.refused("putting paddock in", err)
	}
	attachment, err := e.client.Attach(ctx, e.claim.name, &e.words)
	if err != nil {
		return e.refused("attaching to", err)
	}
	e.stream = &stream{Attachment: attachment}
	if err := e.client.Start(ctx, e.claim.name); err != nil {
		return e.refused("starting", err)
	}
	return e.hear(ctx)
}

func (e *enclosure) refused(doing string, err error) error {
	return msg.WithHint(fmt.Errorf("%s the container: %w", doing, err), "see what "+e.client.Name()+"'s own log says, and what docs/reference/docker.md asks of an engine")
}
