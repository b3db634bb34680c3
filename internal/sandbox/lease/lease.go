// Package lease is how a program uses a sandbox: what the Go API and the MCP server have in common.
// It asks no terminal. Start with Ensure.
package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

// A runner is a supervisor.Lease, or what stands in for one where there is no wall.
type runner interface {
	Run(ctx context.Context, job supervisor.Job, pipes []*os.File) (status int, notes []string, err error)
	Drain(pipe *os.File)
	Describe(ctx context.Context) (string, error)
	// Over reports whether it can run nothing more.
	Over() bool
	Close() ([]string, error)
}

// A Box is a sandbox that runs for as long as it is held. It is safe for concurrent use.
type Box struct {
	// Name is the sandbox's. Started says that it was not running before.
	Name    string
	Started bool
	// Fallback, if set, is why best effort has given up the wall.
	Fallback error

	opener supervisor.Opener
	stored store.Sandbox
	runner
	// self is paddock's binary, as a command finds it.
	self string
	// closing ends with Close.
	closing context.Context
	close   func() error
}

// Ensure joins the sandbox, or starts it once confirm, which may be nil, has agreed.
func Ensure(ctx context.Context, opener supervisor.Opener, confirm func() error) (*Box, error) {
	b := &Box{opener: opener, self: layout.Self}
	if confirm == nil {
		confirm = func() error { return nil }
	}
	confirm = sync.OnceValue(confirm)
	err := b.join(ctx, confirm)
	if opener.FallsBack(err) {
		err = b.fallBackToNoSandbox(err, confirm)
	}
	if err != nil {
		return nil, err
	}
	closing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	b.closing, b.close = closing, sync.OnceValue(func() error {
		cancel()
		notes, err := b.runner.Close()
		b.notify(append(notes, ticket.Deliver(ctx, opener.Host, b.stored))...)
		return err
	})
	return b, nil
}

func (b *Box) join(ctx context.Context, confirm func() error) error {
	b.opener.BeforeStart = func(sandbox.Options) error { return confirm() }
	v, err := b.opener.Visit()
	if err != nil {
		return err
	}
	v.Notify = func(note string) { b.notify(note) }
	held, err := v.Lease(ctx)
	if err == nil {
		b.runner, b.Name, b.Started, b.stored = held, v.Box.ID.String(), held.Began, v.Box
	}
	return err
}

// fallBackToNoSandbox has the commands run with no wall. cause is why there is no lasting sandbox.
func (b *Box) fallBackToNoSandbox(cause error, confirm func() error) error {
	o, notes, err := supervisor.Wrap{Opener: b.opener}.Resolve()
	switch {
	case err != nil:
		return err
	case !errors.Is(cause, supervisor.ErrAlone):
		b.Fallback = cause
	case o.Spec.Level != spec.None: // --git open needs a wall, and an instance for each command
		return cause
	}
	if b.self, err = os.Executable(); err != nil {
		return fmt.Errorf("finding this program's own binary: %w", err)
	}
	o.Notify = func(note string) { notes = append(notes, note) }
	if err := o.GiveUpWall(b.Fallback); err != nil {
		return err
	}
	b.notify(notes...)
	b.runner, b.Name, b.Started = &unwalled{opener: b.opener, drained: map[*os.File]bool{}}, o.Box.ID.String(), true
	return confirm()
}

func (b *Box) notify(notes ...string) {
	if lines := joined(notes); lines != "" && b.opener.Notify != nil {
		b.opener.Notify(lines)
	}
}

func joined(notes []string) string { return strings.TrimSuffix(msg.Lines(notes...), "\n") }

// Walled reports whether there is a sandbox at all.
func (b *Box) Walled() bool {
	_, walled := b.runner.(*supervisor.Lease)
	return walled
}

// Close kills the commands that are under way, and lets go of the sandbox. Later calls return what the first did.
func (b *Box) Close() error { return b.close() }
