package bwrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/local"
)

// Start starts a guest: one with capabilities if it can be had.
func (Wall) Start(ctx context.Context, site wall.Site) (wall.Enclosure, error) {
	if site.Spec.Image != "" {
		return nil, msg.WithHint(errors.New("the bwrap wall shows the host's system, and takes no image"), "leave out the image, or use --wall native or --wall docker")
	}
	path, err := site.Host.LookPath("bwrap")
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("%w: bwrap is not on PATH", wall.ErrUnavailable), "install bubblewrap")
	}
	able := &profile{args: []string{"--dev-bind", "/", "/"}}
	for name := range local.Capabilities() {
		able.add("--cap-add", name)
	}
	e, err := able.launch(ctx, path, guest.Able)
	switch {
	case err == nil:
		return e, nil
	case ctx.Err() != nil:
		return nil, err
	case os.Geteuid() == 0:
		// Only a guest that can mount keeps uid 0 from the kernel's settings.
		return nil, unavailable(err)
	}
	return startPowerless(ctx, path, site)
}

func startPowerless(ctx context.Context, path string, site wall.Site) (wall.Enclosure, error) {
	setup, err := site.Setup()
	if err != nil {
		return nil, err
	}
	e, err := furnish(ctx, path, site, setup)
	if err == nil {
		return e, nil
	}
	// The same profile with only the system in it tells a fault of the machine from one of the plan, which must not fall back.
	system := protocol.Setup{Hostname: setup.Hostname}
	for _, m := range setup.Mounts {
		if m.Covers = nil; m.Target == "/usr" || m.Target == "/nix/store" || m.Target == "/lib" || m.Target == "/lib64" {
			system.Mounts = append(system.Mounts, m)
		}
	}
	bare, bareErr := furnish(ctx, path, site, system)
	if _, refused := errors.AsType[refusal](bareErr); refused {
		return nil, unavailable(bareErr)
	} else if bareErr == nil {
		bare.discard()
	}
	next := "if a path was being changed just now, run the command again"
	if site.Spec.TmpSize > 0 {
		next += "; with a setuid bubblewrap, leave out --tmp-size"
	}
	return nil, msg.WithHint(err, cmp.Or(msg.Hint(err), next))
}

func furnish(ctx context.Context, path string, site wall.Site, setup protocol.Setup) (*enclosure, error) {
	if setup.Nested {
		return nil, msg.WithHint(errors.New("bubblewrap leaves its children no capabilities here, so --nested cannot work"), "leave it out, or "+mend)
	}
	t, err := plan(setup.Mounts, site.Box.Dir)
	if err != nil {
		return nil, err
	}
	p, err := t.profile(site.Spec.TmpSize > 0)
	if err != nil {
		return nil, err
	}
	p.add("--hostname", setup.Hostname, "--cap-drop", "ALL")
	e, err := p.launch(ctx, path, guest.Powerless)
	if err == nil {
		e.notify = site.Notify
	}
	return e, err
}

// mend is the way to a guest with capabilities.
const mend = "run paddock doctor, which says how to get the native wall"

func unavailable(err error) error {
	return msg.WithHint(fmt.Errorf("%w: %w", wall.ErrUnavailable, err), "allow bubblewrap its namespaces; on Ubuntu, load the AppArmor profile bwrap-userns-restrict")
}
