// Package pull takes a ticket's branches to pull requests. Start at [Desk.Publish].
//
// Git runs only in the user's repositories, and gh in none, so nothing in a ticket's folders
// has a say in what runs or where a push goes. The sandbox chooses the commits and their messages.
package pull

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

// A Desk handles the pull requests of a sandbox that has a ticket.
type Desk struct {
	Host host.Host
	Box  *store.Sandbox
	// Inside runs a command in the sandbox, and returns its status.
	Inside func(ctx context.Context, args ...string) (int, error)
	// Notify shows the user escaped lines.
	Notify func(string)
}

// Options are the user's wishes. Title and Base also change a pull request that is open.
type Options struct {
	Draft       bool
	Title, Base string
}

func (d Desk) host() host.Host { return ticket.Distrusting(d.Host, *d.Box.Record.Ticket) }

func (d Desk) tell(name, what string) { d.Notify(msg.Escape(name + ": " + what)) }

func (d Desk) complain(name string, err error) {
	d.tell(name, strings.TrimPrefix(err.Error(), name+": "))
	if next := msg.Hint(err); next != "" {
		d.Notify("hint: " + msg.Escape(next))
	}
}

func (d Desk) update(r *repo, change func(*ticket.Repo)) error {
	return ticket.Update(d.Box, func(t *ticket.Ticket) error {
		for i := range t.Repos {
			if t.Repos[i].Name == r.Name {
				change(&t.Repos[i])
			}
		}
		return nil
	})
}

// lock keeps a second run from opening the same pull requests, and reads the record anew.
func (d Desk) lock() (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(d.Box.Dir, "pulls.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		err = msg.WithHint(errors.New("another paddock is at this ticket's pull requests"), "wait for it to end")
	} else if err = ticket.Update(d.Box, func(*ticket.Ticket) error { return nil }); err == nil {
		return f, nil
	}
	f.Close()
	return nil, err
}

// Publish pushes each branch that has commits, and gives it a pull request. One repository's failure
// stops no other. The report is empty only if none was tried.
func (d Desk) Publish(ctx context.Context, o Options) (Report, error) {
	if _, err := gh(ctx, d.host()); err != nil {
		return Report{}, err
	}
	lock, err := d.lock()
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()
	report := d.remembered()
	var failed []string
	fail := func(i int, err error) {
		s := &report.Repos[i]
		s.Error, failed = err.Error(), append(failed, s.Name)
		d.complain(s.Name, err)
	}
	open := make([]*branch, len(report.Repos))
	for i, of := range slices.Clone(d.Box.Record.Ticket.Repos) {
		b, err := d.look(ctx, of, o.Base)
		if err == nil {
			err = d.publish(ctx, b, o)
		}
		if b != nil {
			report.Repos[i] = b.status(b.request)
		}
		if err != nil {
			fail(i, err)
		} else if b.request.state() == Active {
			open[i] = b
		}
	}
	d.remember(report)
	for i, b := range open {
		if b == nil {
			continue
		}
		if err := b.amend(ctx, report, o); err != nil {
			fail(i, err)
		}
	}
	switch {
	case len(failed) > 0:
		return report, msg.WithHint(errors.New("not done for "+strings.Join(failed, ", ")), "mend that, and paddock pr does the rest")
	case !slices.ContainsFunc(report.Repos, func(s Status) bool { return s.URL != "" }):
		return report, msg.WithHint(errors.New("there is nothing to push"), "commit on the ticket's branch first")
	}
	return report, nil
}

// A branch is how a repository's work stands against the forge.
type branch struct {
	*repo
	request   request
	tip, base string
	// fresh lists the commits that are neither in the base nor merged, newest first.
	fresh []string
}

// look returns a branch as soon as the forge has answered, even with an error.
func (d Desk) look(ctx context.Context, of ticket.Repo, base string) (*branch, error) {
	r, q, err := d.ask(ctx, of)
	if err != nil {
		return nil, err
	}
	if q.state() == Active {
		r.Base = q.Base.Ref
	}
	r.Base = cmp.Or(base, r.Base)
	b := &branch{repo: r, request: q}
	if err := ticket.Sync(ctx, d.Host, d.Box, r.Name); err != nil {
		return b, err
	}
	if b.base, err = r.freshBase(ctx); err != nil {
		return b, err
	}
	return b, b.survey(ctx)
}

func (b *branch) survey(ctx context.Context) (err error) {
	switch b.tip = b.commit(ctx, heads+b.Branch); {
	case b.tip == "":
		err = msg.WithHint(errors.New("it has no branch "+b.Branch), "run paddock work for the ticket again")
	case b.request.state() == Merged:
		b.fresh, err = b.unmerged(ctx, b.request, b.tip, b.base)
	default:
		b.fresh, err = b.commits(ctx, b.base+".."+b.tip)
	}
	return err
}

func (d Desk) publish(ctx context.Context, b *branch, o Options) error {
	if unsaved, err := ticket.Unsaved(ctx, d.Host, d.Box, b.Name); err != nil {
		return err
	} else if len(unsaved) > 0 {
		d.tell("warning: "+b.Name, "not pushed: "+strings.Join(unsaved, ", "))
	}
	// A follow-up's name can be that of a branch that was merged, and deleted, before this ticket.
	for b.request.state() == Merged && len(b.fresh) > 0 {
		err := d.move(ctx, b.repo, b.tip, b.base, b.fresh)
		if err == nil {
			b.request, err = b.find(ctx)
		}
		if err == nil {
			err = b.survey(ctx)
		}
		if err != nil {
			return err
		}
	}
	if len(b.fresh) == 0 {
		why := " has no commits beyond " + b.Base
		if b.request.state() == Merged {
			why = " is merged, and has no commits since"
		}
		d.tell(b.Name, b.Branch+why)
		return nil
	}
	if err := b.push(ctx, b.tip, b.base); err != nil {
		return err
	}
	if err := d.update(b.repo, func(kept *ticket.Repo) { kept.Pushed, kept.Base = b.tip, b.Base }); err != nil {
		return err
	}
	if b.request.state() == Active {
		if o.Draft && !b.request.Draft {
			d.tell(b.Name, "its pull request is open already; gh pr ready --undo "+b.url(b.request)+" makes it a draft")
		}
		return nil
	}
	q, err := b.open(ctx, d.Box.Record.Ticket.Name, b.fresh, o)
	b.request = q
	return err
}

// amend brings an open request's links up to date, and its title and base if the user named them.
func (b *branch) amend(ctx context.Context, report Report, o Options) error {
	var others []string
	for _, s := range report.Repos {
		if s.Name != b.Name && s.URL != "" {
			others = append(others, s.URL)
		}
	}
	var change fields
	if o.Title != b.request.Title {
		change.Title = o.Title
	}
	if o.Base != b.request.Base.Ref {
		change.Base = o.Base
	}
	number := fmt.Sprint("/", b.request.Number)
	if withLinks(b.request.Body, others) != b.request.Body {
		// The pushes took time, in which someone may have written there.
		now, err := call[request](ctx, b.repo, "GET", number, nil)
		if err != nil {
			return err
		}
		body := withLinks(now.Body, others)
		change.Body = &body
	}
	if change == (fields{}) {
		return nil
	}
	_, err := call[request](ctx, b.repo, "PATCH", number, &change)
	return err
}
