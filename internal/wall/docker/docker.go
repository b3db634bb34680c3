// Package docker is the wall that is a Docker or Podman container. Start at [Wall.Start].
//
// The container has no network, and the guest is its only program. The guest builds the same file system as behind any
// wall, on top of the image. The link is the container's attach stream. An engine on this machine bind-mounts the
// host's files in a staging directory (staging.go). Any other engine keeps the guest, and copies of those files, in a
// volume (volume.go), and the enclosure is then a [wall.Remote].
//
// The engine is trusted not to be malicious, but not to have done what it was asked. So before the link begins, the
// guest reports what it finds in the container, and nothing runs unless the report is as expected (report.go). The
// image is treated as hostile.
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

// Package sandbox finds these optional interfaces by type assertion, so a mismatch would otherwise go unnoticed.
var (
	_ wall.Checker        = Wall{}
	_ wall.TraitsReporter = Wall{}
	_ wall.Recoverer      = Wall{}
	_ wall.VolumeRemover  = Wall{}
	_ wall.Adapter        = (*enclosure)(nil)
	_ wall.Limiter        = (*enclosure)(nil)
	_ wall.Remote         = remoteEnclosure{}
)

// unavailable wraps a failure to connect in wall.ErrUnavailable, unless ctx was cancelled.
func unavailable(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", wall.ErrUnavailable, err)
	}
	return err
}

// Check reports which container engine answers, if any does.
func (Wall) Check(ctx context.Context, h host.Host) (string, error) {
	client, err := dockerapi.Connect(ctx, h)
	if err != nil {
		return "", unavailable(ctx, err)
	}
	defer client.Close()
	return client.Name() + " at " + msg.Escape(client.Address), nil
}

// Start starts a guest in a new container. It returns wall.ErrTraitsChanged if the engine turns out not to see the
// host's files.
func (Wall) Start(ctx context.Context, opts wall.StartOptions) (wall.Enclosure, error) {
	client, err := connectFor(ctx, opts)
	if err != nil {
		return nil, err
	}
	e := &enclosure{client: client, limits: opts.Spec.Limits}
	// An engine is slow to report its identity, so the request runs while the container starts.
	var identity string
	var identityRequest errgroup.Group
	if opts.Volume.Place != "" {
		identityRequest.Go(func() (err error) {
			identity, err = client.Identity(ctx)
			return err
		})
	}
	err = e.start(ctx, opts)
	identityErr := identityRequest.Wait()
	if err == nil && identityErr != nil {
		err = e.engineError("identifying the engine of", identityErr)
	}
	hostFileMissing := errors.Is(err, dockerapi.ErrNoSource) && opts.Volume.Place == ""
	if errors.Is(err, errNoHostFiles) || hostFileMissing {
		err = switchToVolume(opts, client)
	}
	if err != nil {
		return nil, errors.Join(err, e.Destroy(true))
	}
	if v, ok := e.files.(*volume); ok {
		return remoteEnclosure{e, v, identity}, nil
	}
	return e, nil
}

// connectFor connects to the engine that has the sandbox's volume, or to the default engine if there is no volume.
func connectFor(ctx context.Context, opts wall.StartOptions) (*dockerapi.Client, error) {
	if opts.Volume.Place == "" {
		client, err := dockerapi.Connect(ctx, opts.Host)
		return client, unavailable(ctx, err)
	}
	client, err := dockerapi.ConnectTo(ctx, opts.Host, opts.Volume.Place)
	return client, unavailable(ctx, err)
}

// start creates the container, attaches to it, starts it and checks the guest's report. After an error the caller must
// destroy the enclosure.
func (e *enclosure) start(ctx context.Context, opts wall.StartOptions) (err error) {
	removeOrphans(ctx, e.client, opts.Store)
	if e.image, err = findImage(ctx, e.client, opts); err != nil {
		return err
	}
	setup, err := opts.Setup()
	if err != nil {
		return err
	}
	if opts.Volume.Place != "" {
		if e.files, err = openVolume(ctx, e.client, opts); err != nil {
			return err
		}
	}
	if e.claim, err = newClaim(e.client, opts); err != nil {
		return err
	}
	if e.files == nil {
		if e.files, err = newStaging(setup.Mounts, e.claim.path(), e.client.Podman); err != nil {
			return err
		}
	}
	if err := e.claim.create(ctx, e.containerConfig(opts)); err != nil {
		return e.engineError("making", err)
	}
	if err := e.files.populate(ctx, e.client, e.claim.name); err != nil {
		return e.engineError("putting paddock in", err)
	}
	attachment, err := e.client.Attach(ctx, e.claim.name, &e.stderr)
	if err != nil {
		return e.engineError("attaching to", err)
	}
	e.stream = &stream{Attachment: attachment}
	if err := e.client.Start(ctx, e.claim.name); err != nil {
		return e.engineError("starting", err)
	}
	return e.awaitReport(ctx)
}

// engineError wraps an error from one step of the start. The step is named by doing, such as "starting".
func (e *enclosure) engineError(doing string, err error) error {
	return msg.WithHint(fmt.Errorf("%s the container: %w", doing, err), "see what "+e.client.Name()+"'s own log says, and what docs/reference/docker.md asks of an engine")
}
