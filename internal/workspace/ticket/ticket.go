// Package ticket gives one piece of work a branch and a folder in each of some repositories.
//
// A folder is not a linked worktree, since that would let its sandbox write the user's git directory: every
// branch, stash and object. It has a .git of its own, which borrows the user's objects read-only. So there are
// two repositories. Git runs in the user's, and Sync brings the ticket's branch there: call it before
// looking at that branch. What must change a folder, such as a switch of branches, runs inside the sandbox,
// where every commit of the user's repository can be named by its hash.
package ticket

import (
	"errors"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/state/store"
)

type (
	// Ticket is kept in the sandbox's record, out of its reach.
	Ticket = store.Ticket
	// Repo is one repository of a Ticket.
	Repo = store.Repo
)

// Of returns a sandbox's ticket, if it has one.
func Of(box store.Sandbox) (Ticket, bool) {
	if box.Record.Ticket == nil {
		return Ticket{}, false
	}
	t := *box.Record.Ticket
	t.Repos = slices.Clone(t.Repos)
	return t, true
}

// Update changes a sandbox's ticket as it is on disk now.
func Update(box *store.Sandbox, change func(*Ticket) error) error {
	return box.Update(func(r *store.Record) error {
		if r.Ticket == nil {
			return errors.New("the sandbox " + box.ID.String() + " has no ticket")
		}
		err := change(r.Ticket)
		r.Workspace = store.Path(r.Ticket.Workspace())
		return err
	})
}

// Named returns the sandboxes of the tickets with a name, which need not be one that a sandbox can have.
func Named(st store.Store, name string) []store.Sandbox {
	boxes, _ := st.Sandboxes() // one that is damaged has no name to match
	return slices.DeleteFunc(boxes, func(b store.Sandbox) bool { return b.Record.Ticket == nil || b.Record.Ticket.Name != name })
}
