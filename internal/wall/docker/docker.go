// Package docker is the wall that is a container of Docker or Podman. Start at [Wall.Start].
//
// The container has no network, and the guest is its only program: it builds the same tree as behind
// any wall, on the image, from the host's files that the engine has mounted aside. The link is the attach stream.
//
// The engine is trusted, but not to have done what it was asked: before the link begins, the guest
// reports what it finds, and nothing runs unless that fits. The image is hostile.
package docker

import (
	"context"
	"errors"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/engine"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Wall starts guests in containers.
type Wall struct{}

func connect(ctx context.Context, h host.Host) (*engine.Client, error) {
	client, err := engine.Connect(ctx, h)
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", wall.ErrUnavailable, err)
	}
	return client, err
}

// Check asks whether an engine answers.
func (Wall) Check(ctx context.Context, h host.Host) (string, error) {
	client, err := connect(ctx, h)
	if err != nil {
		return "", err
	}
	defer client.Close()
	return client.Name() + " at " + text.Escape(client.Address), nil
}

// Start starts a guest.
func (Wall) Start(ctx context.Context, site wall.Site) (wall.Enclosure, error) {
	client, err := connect(ctx, site.Host)
	if err != nil {
		return nil, err
	}
	e := &enclosure{client: client, limits: site.Spec.Limits}
	if err := e.start(ctx, site); err != nil {
		return nil, errors.Join(err, e.Destroy(true))
	}
	return e, nil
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
	if e.claim, err = newClaim(e.client, site); err != nil {
		return err
	}
	if e.stage, err = newStage(setup.Mounts, e.claim.path(), e.client.Podman); err != nil {
		return err
	}
	if err := e.claim.create(ctx, e.container(site)); err != nil {
		return e.refused("making", err)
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
	if errors.Is(err, engine.ErrNoSource) {
		return errBlind(e.client, err)
	}
	return hint.With(fmt.Errorf("%s the container: %w", doing, err), "see what "+e.client.Name()+"'s own log says, and what docs/docker.md asks of an engine")
}

func errBlind(client *engine.Client, cause error) error {
	return hint.With(fmt.Errorf("the engine at %s does not see this machine's files: %w", text.Escape(client.Address), cause),
		"use an engine on this machine; if it is in a VM, share the project and paddock's own directories with that")
}
