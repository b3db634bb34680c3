package supervisor

import (
	"context"
	"errors"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
)

func (s *server) sync() (final message, err error) {
	live, err := s.running()
	if err == nil {
		final.Notes, err = live.Sync(s.ctx)
	}
	return final, err
}

// Sync brings back the work of a sandbox on another machine, also after its supervisor was lost.
func (c Client) Sync(ctx context.Context, h host.Host) error {
	found, err := c.Rescue(ctx, h, false)
	_, askErr := c.ask(request{Op: opSync})
	if !errors.Is(askErr, ErrNotRunning) {
		return errors.Join(err, askErr)
	} else if !found {
		c.Notify(c.Box.ID.String() + " is not running, and has no work left anywhere else")
	}
	return err
}

// Rescue is [sandbox.Rescue]. It leaves alone what a supervisor looks after.
func (c Client) Rescue(ctx context.Context, h host.Host, force bool) (found bool, err error) {
	return sandbox.Rescue(ctx, sandbox.Options{Host: h, Store: c.Store, Box: c.Box, Notify: c.Notify}, force)
}
