// Package lease lets a program hold a sandbox and run commands in it. It is the code that the Go API and the MCP server
// share, and it never prompts on a terminal. Start reading at [Ensure].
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

// A runner runs the commands of a Box. It is a supervisor.Lease, or an unwalledRunner if there is no wall.
type runner interface {
	Run(ctx context.Context, job supervisor.Job, pipes []*os.File) (status int, notes []string, err error)
	Drain(pipe *os.File)
	Describe(ctx context.Context) (string, error)
	// Over reports whether the runner has ended, and so can run no more commands.
	Over() bool
	Close() ([]string, error)
}

// A Box is a sandbox that keeps running until Close is called. It is safe for concurrent use.
type Box struct {
	// Name is the name of the sandbox. Started reports that it was not running before.
	Name    string
	Started bool
	// Fallback, if set, is the reason why --best-effort runs the commands without a wall.
	Fallback error

	opener supervisor.Opener
	// stored is the sandbox's entry in the store. It is empty after a fallback to no sandbox.
	stored store.Sandbox
	runner
	// self is the path under which a command finds paddock's binary.
	self string
	// closing is cancelled by Close.
	closing context.Context
	close   func() error
}

// Ensure joins the sandbox if it is running, and starts it otherwise. Before a start it calls confirm, unless that is
// nil, and fails if confirm does.
func Ensure(ctx context.Context, opener supervisor.Opener, confirm func() error) (*Box, error) {
	box := &Box{opener: opener, self: layout.Self}
	if confirm == nil {
		confirm = func() error { return nil }
	}
	confirm = sync.OnceValue(confirm)
	err := box.join(ctx, confirm)
	if opener.FallsBack(err) {
		err = box.fallBackToNoSandbox(err, confirm)
	}
	if err != nil {
		return nil, err
	}
	closing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	box.closing = closing
	box.close = sync.OnceValue(func() error {
		cancel()
		notes, err := box.runner.Close()
		box.notify(append(notes, ticket.SyncOrWarn(ctx, opener.Host, box.stored))...)
		return err
	})
	return box, nil
}

// join takes a lease on the long-lived sandbox.
func (b *Box) join(ctx context.Context, confirm func() error) error {
	b.opener.BeforeStart = func(sandbox.Options) error { return confirm() }
	visit, err := b.opener.Visit()
	if err != nil {
		return err
	}
	visit.Notify = func(note string) { b.notify(note) }
	lease, err := visit.Lease(ctx)
	if err != nil {
		return err
	}
	b.runner = lease
	b.Name = visit.Box.ID.String()
	b.Started = lease.Began
	b.stored = visit.Box
	return nil
}

// fallBackToNoSandbox sets the Box up to run its commands without a wall. cause is why there can be no long-lived
// sandbox.
func (b *Box) fallBackToNoSandbox(cause error, confirm func() error) error {
	// Resolve the settings as they would be for a single command.
	opts, notes, err := supervisor.Wrap{Opener: b.opener}.Resolve()
	switch {
	case err != nil:
		return err
	case !errors.Is(cause, supervisor.ErrNeedsOwnInstance):
		// No wall could be built, and --best-effort allows that.
		b.Fallback = cause
	case opts.Spec.Level != spec.None:
		// The cause is --git open, which needs a wall and a separate instance for each command.
		return cause
	}
	if b.self, err = os.Executable(); err != nil {
		return fmt.Errorf("finding this program's own binary: %w", err)
	}
	opts.Notify = func(note string) { notes = append(notes, note) }
	if err := opts.WarnNoWall(b.Fallback); err != nil {
		return err
	}
	b.notify(notes...)
	b.runner = &unwalledRunner{opener: b.opener, drained: map[*os.File]bool{}}
	b.Name = opts.Box.ID.String()
	b.Started = true
	return confirm()
}

func (b *Box) notify(notes ...string) {
	if lines := joinNotes(notes); lines != "" && b.opener.Notify != nil {
		b.opener.Notify(lines)
	}
}

func joinNotes(notes []string) string { return strings.TrimSuffix(msg.JoinLines(notes...), "\n") }

// Walled reports whether the commands run behind a wall.
func (b *Box) Walled() bool {
	_, walled := b.runner.(*supervisor.Lease)
	return walled
}

// Close kills the running commands and releases the sandbox. Later calls return the result of the first.
func (b *Box) Close() error { return b.close() }
