package config

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// An Identity says which sandbox a command refers to, and holds the settings that are stored in its record.
type Identity struct {
	ID        store.ID
	Workspace workspace.Workspace
	// Exists is false until the sandbox is first used.
	Exists bool
	// Rules holds the rules that were added with `paddock net`.
	Rules []modfile.Entry
	// SavedForwards holds the forwards that were added with `paddock forward`.
	SavedForwards []string
	// Ticket is set for a sandbox that `paddock work` made.
	Ticket *store.Ticket
	// primary marks the workspace's own sandbox, which is used when none is named.
	primary bool
	// notice, if set, is a message for the user about which workspace was chosen.
	notice string
}

// Open opens the sandbox in the store, and creates it on first use.
func (i Identity) Open(st store.Store) (store.Sandbox, error) {
	return st.Sandbox(i.ID, i.Workspace.Root, i.primary)
}

// Projects returns the directories of the projects whose saved rules the sandbox gets. New rules go to the first.
func (i Identity) Projects() []string { return store.ProjectsOf(i.Workspace.Root, i.Ticket) }

// Identify finds the sandbox with the given name or, if name is empty, the sandbox of the workspace around dir. A named
// sandbox keeps the workspace that it was created for.
func Identify(h host.Host, st store.Store, dir, name string) (Identity, error) {
	if name == "" {
		return identifyByDir(h, st, dir)
	}
	return identifyByName(h, st, dir, name)
}

// identifyByDir returns the ticket's sandbox if dir is in a ticket's worktree, and otherwise the workspace's own.
func identifyByDir(h host.Host, st store.Store, dir string) (Identity, error) {
	here, err := workspace.Find(h, dir)
	if err != nil {
		return Identity{}, err
	}
	if id, ok := store.TicketAt(h, here.Dir); ok {
		box, err := st.Find(id)
		if err == nil && box.Record.Ticket != nil {
			return ticketIdentity(box, here.Dir)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Identity{ID: id}, err
		}
	}
	return primaryIdentity(st, here)
}

// identifyByName finds a named sandbox. dir needs to be in a workspace only if the sandbox does not exist yet.
func identifyByName(h host.Host, st store.Store, dir, name string) (Identity, error) {
	here, hereErr := workspace.Find(h, dir)
	id, err := store.ParseID(name)
	if err != nil {
		return Identity{}, err
	}
	box, err := st.Find(id)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{ID: id, Workspace: here}, hereErr
	}
	if err != nil {
		return Identity{}, err
	}
	if box.Record.Ticket != nil {
		return ticketIdentity(box, here.Dir)
	}
	root := string(box.Record.Workspace)
	if hereErr == nil && here.Root == root {
		return identityOf(box, here), nil
	}

	ws, err := workspace.Find(h, root)
	if err != nil || ws.Root != root {
		return Identity{}, msg.WithHint(fmt.Errorf("the sandbox %s was made for %s, which is no workspace now", id, msg.Escape(root)),
			"put that directory back, or choose another name")
	}
	identity := identityOf(box, ws)
	// A repository's file chose this name, so the user may not expect the workspace that it leads to.
	if box.Record.Primary && !store.IsGeneratedName(id.Name) {
		identity.notice = msg.Escape(fmt.Sprintf("the sandbox %s works in %s", id, root))
	}
	return identity, nil
}

// ticketIdentity returns the identity of a ticket's sandbox, and with it an error if a worktree is missing.
func ticketIdentity(box store.Sandbox, dir string) (Identity, error) {
	t := box.Record.Ticket
	identity := identityOf(box, ticketWorkspace(t, dir))
	for _, r := range t.Repos {
		if r.Tip == "" || !exists(r.Worktree) {
			return identity, msg.WithHint(fmt.Errorf("the ticket %s lacks its folder for %s", msg.Escape(t.Name), msg.Escape(r.Name)),
				"run paddock work "+msg.Quote(t.Name)+" in "+msg.Quote(t.Root))
		}
	}
	return identity, nil
}

// ticketWorkspace derives the workspace from the record alone, so that no .git that a sandbox creates in the ticket's
// worktrees can move or split it.
func ticketWorkspace(t *store.Ticket, dir string) workspace.Workspace {
	root := t.Workspace()
	if !host.Within(root, dir) {
		dir = root
	}
	return workspace.Workspace{Root: root, Dir: dir}
}

// identityOf returns the identity of a sandbox that exists.
func identityOf(box store.Sandbox, ws workspace.Workspace) Identity {
	return Identity{
		ID:            box.ID,
		Workspace:     ws,
		Exists:        true,
		Rules:         box.Record.Rules,
		SavedForwards: box.Record.Forwards,
		Ticket:        box.Record.Ticket,
		primary:       box.Record.Primary,
	}
}

// primaryIdentity finds a workspace's own sandbox. The name in the project's file is used only when the sandbox is
// created, and only if it is free. So editing the name loses no home, and no repository can claim the sandbox of
// another.
func primaryIdentity(st store.Store, ws workspace.Workspace) (Identity, error) {
	fresh := Identity{ID: store.ID{Namespace: store.DefaultNamespace, Name: store.NameFor(ws.Root)}, Workspace: ws, primary: true}
	box, err := st.Find(fresh.ID)
	if err == nil && string(box.Record.Workspace) != ws.Root {
		return Identity{}, msg.WithHint(fmt.Errorf("this directory's sandbox would be %s, but one of that name belongs to %s", box.ID, box.Record.Workspace),
			"remove that one with paddock destroy "+box.ID.String()+", or name another with -s")
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return identityOf(box, ws), err
	}
	isPrimary := func(box store.Sandbox) bool { return box.Record.Primary && string(box.Record.Workspace) == ws.Root }
	wanted := fresh.ID
	// Load reports a file that cannot be read, so the error is ignored here.
	f, _ := readProject(ws.Root, ws.Root, "")
	if f != nil && f.Sandbox.Name != "" && !store.IsGeneratedName(f.Sandbox.Name) {
		wanted.Name = f.Sandbox.Name
	}
	box, err = st.Find(wanted)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		fresh.ID = wanted
	case err != nil:
		return Identity{}, err
	case isPrimary(box):
		return identityOf(box, ws), nil
	}
	// The sandbox may have been created under a name that the file no longer gives.
	all, _ := st.Sandboxes()
	if i := slices.IndexFunc(all, isPrimary); i >= 0 {
		return identityOf(all[i], ws), nil
	}
	return fresh, nil
}

// FindExisting opens a sandbox that has been used before. A named sandbox is found even if its workspace is gone.
func FindExisting(h host.Host, st store.Store, dir, name string) (store.Sandbox, error) {
	id, err := store.ParseID(name)
	missing := msg.WithHint(fmt.Errorf("there is no sandbox %s", name), "paddock list shows them all")
	if name == "" {
		var identity Identity
		identity, err = Identify(h, st, dir, "")
		id = identity.ID
		missing = msg.WithHint(fmt.Errorf("%s has no sandbox yet", identity.Workspace.Root), "start one with paddock up, or name one from paddock list")
	}
	if err != nil {
		return store.Sandbox{}, err
	}
	box, err := st.Find(id)
	if errors.Is(err, fs.ErrNotExist) {
		err = missing
	}
	return box, err
}
