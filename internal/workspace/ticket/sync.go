package ticket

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
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

const heads = "refs/heads/"

// A turn is the sole right to change a ticket's folders, and its branches in the user's repositories.
type turn struct {
	host host.Host
	box  *store.Sandbox
	lock *os.File
}

// take waits for the turn, and reads the record anew. A sandbox with no ticket has none to take.
func take(h host.Host, box *store.Sandbox) (*turn, error) {
	lock, err := os.OpenFile(filepath.Join(box.Dir, "ticket.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err == nil {
		err = Update(box, func(*Ticket) error { return nil })
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return &turn{Distrusting(h, *box.Record.Ticket), box, lock}, nil
}

// Distrusting returns a Host that runs no program from a ticket's folders, or from its checkouts.
func Distrusting(h host.Host, t Ticket) host.Host {
	h.Untrusted = append([]string{}, h.Untrusted...)
	for _, r := range t.Repos {
		h.Untrusted = append(h.Untrusted, filepath.Dir(r.Worktree), r.Origin)
	}
	return h
}

func (t *turn) repos() []Repo { return t.box.Record.Ticket.Repos }

func (t *turn) end() { t.lock.Close() }

// openFolder reads a folder's repository. Only one can be open at a time.
func (t *turn) openFolder(ctx context.Context, r Repo) (*git.Clone, error) {
	return git.OpenClone(ctx, git.CloneOptions{
		Host: t.host, Top: r.Worktree, GitDir: r.GitDir,
		Scratch: filepath.Join(t.box.Dir, "ticket.git"), SharedDir: t.box.Repositories(),
	})
}

func (t *turn) setTip(r Repo, tip string) error {
	return Update(t.box, func(now *Ticket) error {
		for i := range now.Repos {
			if now.Repos[i].Name == r.Name {
				now.Repos[i].Tip = tip
			}
		}
		return nil
	})
}

// Sync brings the ticket's branch from each folder to the user's repository. The sandbox may be running.
// With only, it is for the repositories of those names.
func Sync(ctx context.Context, h host.Host, box *store.Sandbox, only ...string) error {
	if box.Record.Ticket == nil {
		return nil
	}
	t, err := take(h, box)
	if err != nil {
		return err
	}
	defer t.end()
	var errs []error
	for _, r := range t.repos() {
		if r.Tip == "" || !exists(r.Worktree) || len(only) > 0 && !slices.Contains(only, r.Name) {
			continue
		}
		errs = append(errs, about(r, t.syncIfMoved(ctx, r)))
	}
	return errors.Join(errs...)
}

// Deliver is Sync for when a command has ended, however it did. It returns a warning in escaped lines, or "".
func Deliver(ctx context.Context, h host.Host, box store.Sandbox) string {
	err := Sync(context.WithoutCancel(ctx), h, &box)
	if err == nil {
		return ""
	}
	var b strings.Builder
	for line := range strings.SplitSeq(err.Error(), "\n") { // one for each repository
		b.WriteString("warning: " + msg.Escape(line) + "\n")
	}
	return strings.TrimSpace(b.String() + "  " + msg.Escape(msg.Hint(err)))
}

func about(r Repo, err error) error {
	if err == nil {
		return nil
	}
	return msg.WithHint(fmt.Errorf("%s: %s", msg.Escape(r.Name), msg.Escape(err.Error())),
		cmp.Or(msg.Hint(err), "mend that, and run the command again; the ticket's folder is "+msg.Quote(r.Worktree)))
}

// syncIfMoved runs no git unless the folder's branch has moved since it was last brought over.
func (t *turn) syncIfMoved(ctx context.Context, r Repo) error {
	if err := register(t.box.ID, r); err != nil {
		return err
	}
	folder, err := t.openFolder(ctx, r)
	if err != nil {
		return err
	}
	defer folder.Close()
	if folder.Tip(heads+r.Branch) == r.Tip {
		return nil
	}
	return t.sync(ctx, r, folder)
}

func (t *turn) sync(ctx context.Context, r Repo, folder *git.Clone) error {
	own, ref := users(t.host, r), heads+r.Branch
	tip, was := folder.Tip(ref), own.commit(ctx, ref)
	if tip == "" {
		return nil // a sandbox cannot delete the user's branch
	}
	if tip == was {
		return t.setTip(r, tip)
	}
	if was != "" && was != r.Tip {
		dir, err := folder.Checked()
		if err != nil {
			return err
		}
		if _, err := (repository{host: t.host, dir: dir}).run(ctx, "merge-base", "--is-ancestor", was, tip); err != nil {
			return msg.WithHint(fmt.Errorf("the branch %s has moved in %s, and is left as it is there", r.Branch, r.Origin),
				"take that in with git merge "+was+" in the ticket's folder")
		}
	}
	if err := checkFree(ctx, t.host, r); err != nil {
		return err
	}
	if err := bring(ctx, own, folder, ref, tip, was); err != nil {
		return err
	}
	return t.setTip(r, tip)
}

// bring moves the user's ref from was to tip, which is a commit of the folder's.
func bring(ctx context.Context, own repository, folder *git.Clone, ref, tip, was string) error {
	if err := folder.Land(tip); err != nil {
		return err
	}
	if err := folder.NoteMove(ref, was, tip); err != nil {
		return err
	}
	_, err := own.run(ctx, "update-ref", "--no-deref", "--create-reflog", "-m", "paddock: from the ticket", ref, tip, was)
	return err
}

// checkFree refuses a branch that any worktree but the ticket's has checked out.
func checkFree(ctx context.Context, h host.Host, r Repo) error {
	list, err := Git(ctx, h, r, "worktree", "list", "--porcelain")
	path := ""
	for line := range strings.SplitSeq(list, "\n") {
		if rest, ok := strings.CutPrefix(line, "worktree "); ok {
			path = rest
		} else if line == "branch "+heads+r.Branch && path != r.Worktree {
			return msg.WithHint(fmt.Errorf("the branch %s is checked out in %s", r.Branch, msg.Escape(path)),
				"switch to another branch there, or choose another name for the ticket")
		}
	}
	return err
}

// recordOf names a ticket's record among the worktrees of the user's repository.
func recordOf(id store.ID) string { return "paddock-" + strings.Replace(id.String(), "/", "+", 1) }

// register lists the folder among the user's worktrees, so that git keeps its branch from being checked out or deleted.
func register(id store.ID, r Repo) error {
	return git.Reservation{Name: recordOf(id), Top: r.Worktree, Branch: r.Branch, Reason: "paddock destroy " + id.String() + " removes it"}.Write(r.GitDir)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
