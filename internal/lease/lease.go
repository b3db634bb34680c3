// Package lease is how a program uses a sandbox: what the Go API and the MCP server have in common.
// It asks no terminal. Start with Terms.
package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/supervisor"
	"github.com/paddock-sandbox/paddock/internal/ticket"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Terms describe the sandbox that a program wants.
type Terms struct {
	Host    host.Host
	Store   store.Store
	Request config.Request
	// OpenConfirmed lets rules open the network.
	OpenConfirmed bool
	// Notify, if set, shows the user escaped lines.
	Notify  func(string)
	Approve supervisor.Approver
}

// Wrap returns one command in a fresh instance.
func (t Terms) Wrap(job supervisor.Job) supervisor.Wrap {
	return supervisor.Wrap{Store: t.Store, Request: t.Request, Use: supervisor.Use{Host: t.Host, OpenConfirmed: t.OpenConfirmed}, Job: job}
}

// Look returns what the settings come to, or their mistake. It makes nothing.
func (t Terms) Look() (*spec.Spec, error) {
	c, err := config.Load(t.Host, t.Store, t.Request)
	if err != nil {
		return nil, err
	}
	s, _, err := c.Spec(config.Purpose{Looking: true})
	if err == nil && s.Guards.Git == spec.GitOpen && slices.ContainsFunc(t.Request.Flags, func(f config.Flag) bool { return f.Name == "git" }) {
		err = errGitOpen()
	}
	return s, err
}

func errGitOpen() error {
	return hint.With(errors.New("--git open is for one command, not for a sandbox that stays up"), "use paddock run")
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

var errNoWall = errors.New("the level is none")

// Ensure joins the sandbox, or starts it once confirm has agreed.
func (t Terms) Ensure(ctx context.Context, confirm func() error) (*Box, error) {
	b := &Box{terms: t, self: layout.Self}
	confirm = sync.OnceValue(confirm)
	err := b.join(ctx, confirm)
	if errors.Is(err, errNoWall) || errors.Is(err, wall.ErrUnavailable) {
		err = b.doWithout(err, confirm)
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
	t := b.terms
	// A mistake in the settings makes no sandbox.
	c, err := config.Load(t.Host, t.Store, t.Request)
	if err == nil {
		err = c.Check()
	}
	if err != nil {
		return err
	}
	use := supervisor.Use{
		Host: t.Host, Here: t.Request.Dir, Dir: c.Workspace.Dir, Profile: t.Request.Profile, Given: t.Request.Given,
		Flags: config.Keep(t.Request.Flags, t.Request.Dir), OpenConfirmed: t.OpenConfirmed,
	}
	b.Name = c.ID.String()
	if alone, _ := config.Weakens(use.Flags); alone {
		return errNoWall
	}
	box, err := c.Open(t.Store)
	if err != nil {
		return err
	}
	client := supervisor.Client{Store: t.Store, Box: box, Notify: func(note string) { t.notify(note) }}
	held, err := client.Lease(ctx, use, func(*supervisor.Use) error {
		if s, _, err := c.Spec(config.Purpose{Looking: true}); err != nil {
			return err
		} else if s.Level == spec.None {
			return errNoWall
		}
		return confirm()
	}, t.Approve)
	if err == nil {
		b.runner, b.Started, b.stored = held, held.Began, box
	}
	return err
}

// doWithout has the commands run with no wall, if the settings ask for that.
func (b *Box) doWithout(cause error, confirm func() error) error {
	o, notes, err := b.terms.Wrap(supervisor.Job{}).Resolve()
	switch {
	case err != nil:
		return err
	case errors.Is(cause, errNoWall) && o.Spec.Level != spec.None:
		return errGitOpen()
	case o.Spec.Level == spec.None:
	case !o.Spec.BestEffort:
		return cause
	default:
		b.Fallback = cause
	}
	if b.self, err = os.Executable(); err != nil {
		return fmt.Errorf("finding this program's own binary: %w", err)
	}
	o.Notify = func(note string) { notes = append(notes, note) }
	if err := o.GiveUpWall(b.Fallback); err != nil {
		return err
	}
	b.terms.notify(notes...)
	b.runner, b.Started = &unwalled{terms: b.terms, drained: map[*os.File]bool{}}, true
	return confirm()
}

// Walled reports whether there is a sandbox at all.
func (b *Box) Walled() bool {
	_, walled := b.runner.(*supervisor.Lease)
	return walled
}

// Close kills the commands that are under way, and lets go of the sandbox. Later calls return what the first did.
func (b *Box) Close() error { return b.close() }
