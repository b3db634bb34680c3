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

// Identity says which sandbox is meant.
type Identity struct {
	ID        store.ID
	Workspace workspace.Workspace
	// Exists is false until the sandbox is first used.
	Exists bool
	// Rules holds the edits of `paddock net`.
	Rules []modfile.Entry
	// SavedForwards holds those of `paddock forward`.
	SavedForwards []string
	// Ticket is set for a sandbox that `paddock work` made.
	Ticket  *store.Ticket
	primary bool
	notice  string
}

// Open opens the sandbox, and makes it on first use.
func (i Identity) Open(st store.Store) (store.Sandbox, error) {
	return st.Sandbox(i.ID, i.Workspace.Root, i.primary)
}

// Identify finds the sandbox of that name, or with none the one of the workspace around dir.
// A named sandbox keeps the workspace that it was made for.
func Identify(h host.Host, st store.Store, dir, name string) (Identity, error) {
	here, hereErr := workspace.Find(h, dir)
	if name == "" {
		if hereErr != nil {
			return Identity{}, hereErr
		}
		if id, ok := store.TicketAt(h, here.Dir); ok {
			if box, err := st.Find(id); err == nil && box.Record.Ticket != nil {
				return ofTicket(box, here.Dir)
			} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return Identity{ID: id}, err
			}
		}
		return primary(st, here)
	}
	id, err := store.ParseID(name)
	if err != nil {
		return Identity{}, err
	}
	box, err := st.Find(id)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{ID: id, Workspace: here}, hereErr
	} else if err != nil {
		return Identity{}, err
	}
	if box.Record.Ticket != nil {
		return ofTicket(box, here.Dir)
	}
	if root := string(box.Record.Workspace); hereErr != nil || here.Root != root {
		if here, err = workspace.Find(h, root); err != nil || here.Root != root {
			return Identity{}, msg.WithHint(fmt.Errorf("the sandbox %s was made for %s, which is no workspace now", id, msg.Escape(root)),
				"put that directory back, or choose another name")
		}
		who := existing(box, here)
		// A repository chose this name, not the user.
		if box.Record.Primary && !store.IsMadeName(id.Name) {
			who.notice = msg.Escape(fmt.Sprintf("the sandbox %s works in %s", id, root))
		}
		return who, nil
	}
	return existing(box, here), nil
}

func ofTicket(box store.Sandbox, dir string) (Identity, error) {
	t := box.Record.Ticket
	who := existing(box, ticketWorkspace(t, dir))
	for _, r := range t.Repos {
		if r.Tip == "" || !exists(r.Worktree) {
			return who, msg.WithHint(fmt.Errorf("the ticket %s lacks its folder for %s", msg.Escape(t.Name), msg.Escape(r.Name)),
				"run paddock work "+msg.Quote(t.Name)+" in "+msg.Quote(t.Root))
		}
	}
	return who, nil
}

// ticketWorkspace rests on the record alone: no .git in a ticket's folders can move or split its workspace.
func ticketWorkspace(t *store.Ticket, dir string) workspace.Workspace {
	root := t.Workspace()
	if !host.Within(root, dir) {
		dir = root
	}
	return workspace.Workspace{Root: root, Dir: dir}
}

func existing(box store.Sandbox, ws workspace.Workspace) Identity {
	return Identity{ID: box.ID, Workspace: ws, Exists: true, Rules: box.Record.Rules, SavedForwards: box.Record.Forwards, primary: box.Record.Primary, Ticket: box.Record.Ticket}
}

// primary finds a workspace's own sandbox. The name in its file counts only when the sandbox is made,
// and only if it is free, so an edit loses no home and no repository can claim another's.
func primary(st store.Store, ws workspace.Workspace) (Identity, error) {
	fresh := Identity{ID: store.ID{Namespace: store.DefaultNamespace, Name: store.NameFor(ws.Root)}, Workspace: ws, primary: true}
	if box, err := st.Find(fresh.ID); err == nil && string(box.Record.Workspace) != ws.Root {
		return Identity{}, msg.WithHint(fmt.Errorf("this directory's sandbox would be %s, but one of that name belongs to %s", box.ID, box.Record.Workspace),
			"remove that one with paddock destroy "+box.ID.String()+", or name another with -s")
	} else if !errors.Is(err, fs.ErrNotExist) {
		return existing(box, ws), err
	}
	ours := func(box store.Sandbox) bool { return box.Record.Primary && string(box.Record.Workspace) == ws.Root }
	wanted := fresh.ID
	// A file that cannot be read is reported by Load.
	if f, err := readProject(ws.Root, ws.Root, ""); err == nil && f != nil && f.Sandbox.Name != "" && !store.IsMadeName(f.Sandbox.Name) {
		wanted.Name = f.Sandbox.Name
	}
	box, err := st.Find(wanted)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		fresh.ID = wanted
	case err != nil:
		return Identity{}, err
	case ours(box):
		return existing(box, ws), nil
	}
	all, _ := st.Sandboxes()
	if i := slices.IndexFunc(all, ours); i >= 0 {
		return existing(all[i], ws), nil
	}
	return fresh, nil
}

// Existing opens a sandbox that has been used. A named one is found even if its workspace is gone.
func Existing(h host.Host, st store.Store, dir, name string) (store.Sandbox, error) {
	id, err := store.ParseID(name)
	missing := msg.WithHint(fmt.Errorf("there is no sandbox %s", name), "paddock list shows them all")
	if name == "" {
		var who Identity
		who, err = Identify(h, st, dir, "")
		id, missing = who.ID, msg.WithHint(fmt.Errorf("%s has no sandbox yet", who.Workspace.Root), "start one with paddock up, or name one from paddock list")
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
