// Package ticket implements `paddock work`. A ticket is one piece of work that has its own branch in one or more
// repositories. Each of those branches is checked out in a directory of its own, which this package calls a folder.
// Start with [Request.Plan] and [Make].
//
// A folder is not a linked worktree, because that would let its sandbox write the user's git directory, with every
// branch, stash and object. Instead a folder has its own .git, which borrows the user's objects read-only.
//
// The host runs git in the user's repository, and [Sync] copies the ticket's branch there, so call Sync before reading
// that branch. Anything that changes a folder, such as switching branches, runs inside the sandbox, where every commit
// of the user's repository can be named by its hash.
package ticket

import (
	"errors"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/state/store"
)

type (
	// Ticket is stored in the sandbox's record, which the sandbox cannot reach.
	Ticket = store.Ticket
	// Repo is one repository of a Ticket.
	Repo = store.Repo
)

// Of returns a copy of a sandbox's ticket, if it has one.
func Of(box store.Sandbox) (Ticket, bool) {
	if box.Record.Ticket == nil {
		return Ticket{}, false
	}
	ticket := *box.Record.Ticket
	ticket.Repos = slices.Clone(ticket.Repos)
	return ticket, true
}

// Update reloads a sandbox's ticket from disk, applies change to it, and saves it.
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

// FindByName returns the sandboxes whose ticket has the given name. A ticket's name need not be a valid sandbox name.
func FindByName(st store.Store, name string) []store.Sandbox {
	boxes, _ := st.Sandboxes() // A damaged sandbox has no name to match.
	return slices.DeleteFunc(boxes, func(b store.Sandbox) bool { return b.Record.Ticket == nil || b.Record.Ticket.Name != name })
}
