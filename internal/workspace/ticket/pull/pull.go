// Package pull pushes a ticket's branches and opens pull requests for them, using the GitHub CLI, gh. Start with the
// Publish method in pull.go.
//
// git runs only in the user's repositories, and gh runs outside any repository, so nothing in a ticket's folders can
// affect what runs or where a push goes. The sandbox does control the commits and their messages.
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

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

// Manager manages the pull requests of a sandbox that has a ticket.
type Manager struct {
	Host host.Host
	Box  *store.Sandbox
	// Inside runs a command in the sandbox, and returns its status.
	Inside func(ctx context.Context, args ...string) (int, error)
	// Notify shows the user escaped lines.
	Notify func(string)
}

// Options holds the flags of `paddock pr`. Title and Base also update a pull request that is already open.
type Options struct {
	Draft       bool
	Title, Base string
}

func (d Manager) host() host.Host { return ticket.RestrictHost(d.Host, *d.Box.Record.Ticket) }

func (d Manager) notifyAbout(name, what string) { d.Notify(msg.Escape(name + ": " + what)) }

func (d Manager) reportError(name string, err error) {
	d.notifyAbout(name, strings.TrimPrefix(err.Error(), name+": "))
	if next := msg.Hint(err); next != "" {
		d.Notify("hint: " + msg.Escape(next))
	}
}

// update changes the stored record of one repository of the ticket.
func (d Manager) update(r *repo, change func(*ticket.Repo)) error {
	return ticket.Update(d.Box, func(t *ticket.Ticket) error {
		for i := range t.Repos {
			if t.Repos[i].Name == r.Name {
				change(&t.Repos[i])
			}
		}
		return nil
	})
}

// lock stops a concurrent run from opening the same pull requests, and reloads the sandbox's record. Closing the file
// releases the lock.
func (d Manager) lock() (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(d.Box.Dir, "pulls.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := safefs.LockFile(f, safefs.Exclusive|safefs.NoWait); err != nil {
		f.Close()
		return nil, msg.WithHint(errors.New("another paddock process is updating this ticket's pull requests"), "wait for it to finish")
	}
	if err := ticket.Update(d.Box, func(*ticket.Ticket) error { return nil }); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Publish pushes each branch that has new commits, and opens a pull request for it if there is none. A failure in one
// repository does not stop the others. The report is empty only if no repository was tried.
func (d Manager) Publish(ctx context.Context, o Options) (Report, error) {
	if _, err := ghCommand(ctx, d.host()); err != nil {
		return Report{}, err
	}
	lock, err := d.lock()
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()
	report := d.loadCache()
	var failed []string
	fail := func(i int, err error) {
		s := &report.Repos[i]
		s.Error = err.Error()
		failed = append(failed, s.Name)
		d.reportError(s.Name, err)
	}
	open := make([]*branch, len(report.Repos))
	for i, ticketRepo := range slices.Clone(d.Box.Record.Ticket.Repos) {
		b, err := d.loadBranch(ctx, ticketRepo, o.Base)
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
	d.saveCache(report)
	for i, b := range open {
		if b == nil {
			continue
		}
		if err := b.updatePullRequest(ctx, report, o); err != nil {
			fail(i, err)
		}
	}
	switch {
	case len(failed) > 0:
		return report, msg.WithHint(errors.New("not done for "+strings.Join(failed, ", ")), "fix that, and run paddock pr again to do the rest")
	case !slices.ContainsFunc(report.Repos, func(s Status) bool { return s.URL != "" }):
		return report, msg.WithHint(errors.New("there is nothing to push"), "commit on the ticket's branch first")
	}
	return report, nil
}

// A branch holds the state of a repository's ticket branch, and of its pull request.
type branch struct {
	*repo
	request   pullRequest
	tip, base string
	// newCommits lists the commits that are neither in the base nor merged, newest first.
	newCommits []string
}

// loadBranch queries the forge, syncs the branch and fetches its base. Once the forge has answered, it returns the
// branch even if there is an error.
func (d Manager) loadBranch(ctx context.Context, ticketRepo ticket.Repo, base string) (*branch, error) {
	r, pr, err := d.queryForge(ctx, ticketRepo)
	if err != nil {
		return nil, err
	}
	if pr.state() == Active {
		r.Base = pr.Base.Ref
	}
	r.Base = cmp.Or(base, r.Base)
	b := &branch{repo: r, request: pr}
	if err := ticket.Sync(ctx, d.Host, d.Box, r.Name); err != nil {
		return b, err
	}
	if b.base, err = r.fetchBase(ctx); err != nil {
		return b, err
	}
	return b, b.listNewCommits(ctx)
}

// listNewCommits sets b.tip and b.newCommits.
func (b *branch) listNewCommits(ctx context.Context) (err error) {
	b.tip = b.commit(ctx, branchPrefix+b.Branch)
	switch {
	case b.tip == "":
		err = msg.WithHint(errors.New("it has no branch "+b.Branch), "run paddock work for the ticket again")
	case b.request.state() == Merged:
		b.newCommits, err = b.unmerged(ctx, b.request, b.tip, b.base)
	default:
		b.newCommits, err = b.commits(ctx, b.base+".."+b.tip)
	}
	return err
}

// publish pushes one branch and opens its pull request. If the last pull request was merged, it first moves the work to
// a follow-up branch.
func (d Manager) publish(ctx context.Context, b *branch, o Options) error {
	unsaved, err := ticket.Unsaved(ctx, d.Host, d.Box, b.Name)
	if err != nil {
		return err
	}
	if len(unsaved) > 0 {
		d.notifyAbout("warning: "+b.Name, "not pushed: "+strings.Join(unsaved, ", "))
	}
	// This is a loop because the follow-up's name may belong to a branch that was merged and deleted before this ticket
	// existed.
	for b.request.state() == Merged && len(b.newCommits) > 0 {
		err := d.moveToNextBranch(ctx, b.repo, b.tip, b.base, b.newCommits)
		if err == nil {
			b.request, err = b.findPullRequest(ctx)
		}
		if err == nil {
			err = b.listNewCommits(ctx)
		}
		if err != nil {
			return err
		}
	}
	if len(b.newCommits) == 0 {
		why := " has no commits beyond " + b.Base
		if b.request.state() == Merged {
			why = " is merged, and has no commits since"
		}
		d.notifyAbout(b.Name, b.Branch+why)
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
			d.notifyAbout(b.Name, "its pull request is open already; gh pr ready --undo "+b.url(b.request)+" makes it a draft")
		}
		return nil
	}
	pr, err := b.createPullRequest(ctx, d.Box.Record.Ticket.Name, b.newCommits, o)
	b.request = pr
	return err
}

// updatePullRequest updates the links in an open pull request. It also sets the title and base, if the user gave them.
func (b *branch) updatePullRequest(ctx context.Context, report Report, o Options) error {
	var others []string
	for _, s := range report.Repos {
		if s.Name != b.Name && s.URL != "" {
			others = append(others, s.URL)
		}
	}
	var change requestBody
	if o.Title != b.request.Title {
		change.Title = o.Title
	}
	if o.Base != b.request.Base.Ref {
		change.Base = o.Base
	}
	number := fmt.Sprint("/", b.request.Number)
	if withLinks(b.request.Body, others) != b.request.Body {
		// Fetch the body again, because someone may have edited it while the branches were being pushed.
		now, err := callAPI[pullRequest](ctx, b.repo, "GET", number, nil)
		if err != nil {
			return err
		}
		body := withLinks(now.Body, others)
		change.Body = &body
	}
	if change == (requestBody{}) {
		return nil
	}
	_, err := callAPI[pullRequest](ctx, b.repo, "PATCH", number, &change)
	return err
}
