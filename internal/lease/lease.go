// Package lease is how a program uses a sandbox: what the Go API and the MCP server have in common.
// It asks no terminal. Start with Terms.
package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/supervisor"
	"github.com/paddock-sandbox/paddock/internal/ticket"
)

// Terms describe the sandbox that a program wants.
type Terms struct {
	supervisor.Opener
	Approve supervisor.Approver
}

// Wrap returns one command in a fresh instance.
func (t Terms) Wrap(job supervisor.Job) supervisor.Wrap {
	return supervisor.Wrap{Opener: t.Opener, Job: job}
}

func (t Terms) notify(notes ...string) {
	if lines := joined(notes); lines != "" && t.Notify != nil {
		t.Notify(lines)
	}
}

func joined(notes []string) string {
	var b strings.Builder
	for _, note := range notes {
		if note != "" {
			b.WriteString(strings.TrimSuffix(note, "\n") + "\n")
		}
	}
	return strings.TrimSuffix(b.String(), "\n")
}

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

	terms  Terms
	stored store.Sandbox
	runner
	// self is paddock's binary, as a command finds it.
	self string
	// closing ends with Close.
	closing context.Context
	close   func() error
}

// Ensure joins the sandbox, or starts it once confirm, which may be nil, has agreed.
func (t Terms) Ensure(ctx context.Context, confirm func() error) (*Box, error) {
	b := &Box{terms: t, self: layout.Self}
	if confirm == nil {
		confirm = func() error { return nil }
	}
	confirm = sync.OnceValue(confirm)
	err := b.join(ctx, confirm)
	if t.FallsBack(err) {
		err = b.fallBackToNoSandbox(err, confirm)
	}
	if err != nil {
		return nil, err
	}
	closing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	b.closing, b.close = closing, sync.OnceValue(func() error {
		cancel()
		notes, err := b.runner.Close()
		t.notify(append(notes, ticket.Deliver(ctx, t.Host, b.stored))...)
		return err
	})
	return b, nil
}

func (b *Box) join(ctx context.Context, confirm func() error) error {
	t := &b.terms
	t.BeforeStart = func(sandbox.Options) error { return confirm() }
	v, err := t.Visit()
	if err != nil {
		return err
	}
	v.Notify = func(note string) { t.notify(note) }
	held, err := v.Lease(ctx, t.Approve)
	if err == nil {
		b.runner, b.Name, b.Started, b.stored = held, v.Box.ID.String(), held.Began, v.Box
	}
	return err
}

// fallBackToNoSandbox has the commands run with no wall. cause is why there is no lasting sandbox.
func (b *Box) fallBackToNoSandbox(cause error, confirm func() error) error {
	o, notes, err := b.terms.Wrap(supervisor.Job{}).Resolve()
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
	b.terms.notify(notes...)
	b.runner, b.Name, b.Started = &unwalled{terms: b.terms, drained: map[*os.File]bool{}}, o.Box.ID.String(), true
	return confirm()
}

// Walled reports whether there is a sandbox at all.
func (b *Box) Walled() bool {
	_, walled := b.runner.(*supervisor.Lease)
	return walled
}

// Close kills the commands that are under way, and lets go of the sandbox. Later calls return what the first did.
func (b *Box) Close() error { return b.close() }
