package supervisor

import (
	"context"
	"errors"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"

	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// sync handles opSync.
func (s *server) sync(paths []string) (final message, err error) {
	live, err := s.running()
	if err == nil {
		final.Notes, err = live.Sync(s.ctx, paths)
	}
	return final, err
}

// Sync lands the changes that wait for review at or below paths, or all of them if there are no paths. It first fetches
// the work of a sandbox on another machine, even if that sandbox has lost its supervisor.
func (c Client) Sync(ctx context.Context, h host.Host, paths []string) error {
	const force = false
	found, rescueErr := c.Rescue(ctx, h, force)
	askErr := c.do(request{Op: opSync, Paths: paths}, nil)
	running := !errors.Is(askErr, ErrNotRunning)
	if !running {
		askErr = nil
	}
	o, err := sandbox.IdleGateOptions(h, c.Store, c.Box, string(c.Box.Record.Workspace), sandbox.BeforeSync)
	if err != nil {
		return err
	}
	landed, inUse, lines, err := gate.Release(ctx, o, paths)
	for _, line := range lines {
		c.Notify(line)
	}
	switch {
	case inUse && !running:
		err = errors.Join(err, msg.WithHint(errors.New("a paddock run that is still under way holds changes for review"), "run paddock sync once it has ended"))
	case landed > 0 || !running && !found && err == nil:
		c.Notify(sandbox.DescribeLanded(landed))
	}
	return errors.Join(rescueErr, askErr, err)
}

// Rescue calls [sandbox.Rescue], which skips any pod or container that a running supervisor manages.
func (c Client) Rescue(ctx context.Context, h host.Host, force bool) (found bool, err error) {
	return sandbox.Rescue(ctx, sandbox.Options{Host: h, Store: c.Store, Box: c.Box, Notify: c.Notify}, force)
}
