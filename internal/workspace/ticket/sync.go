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

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

const branchPrefix = "refs/heads/"

// A lockedTicket is a ticket whose lock this process holds. Only the holder may change the ticket's folders, or its
// branches in the user's repositories.
type lockedTicket struct {
	host host.Host
	box  *store.Sandbox
	lock *os.File
}

// lockTicket waits for the ticket's lock, and reloads the sandbox's record. It fails if the sandbox has no ticket.
func lockTicket(h host.Host, box *store.Sandbox) (*lockedTicket, error) {
	lock, err := os.OpenFile(filepath.Join(box.Dir, "ticket.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = safefs.LockFile(lock, safefs.Exclusive)
	if err == nil {
		err = Update(box, func(*Ticket) error { return nil })
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return &lockedTicket{RestrictHost(h, *box.Record.Ticket), box, lock}, nil
}

// RestrictHost returns a copy of h that refuses to run programs from a ticket's folders or from the user's checkouts.
func RestrictHost(h host.Host, ticket Ticket) host.Host {
	h.Untrusted = append([]string{}, h.Untrusted...)
	for _, repo := range ticket.Repos {
		h.Untrusted = append(h.Untrusted, filepath.Dir(repo.Worktree), repo.Origin)
	}
	return h
}

func (t *lockedTicket) repos() []Repo { return t.box.Record.Ticket.Repos }

func (t *lockedTicket) unlock() { t.lock.Close() }

// openFolder opens a folder's repository for reading. Only one can be open at a time, because they share a scratch
// directory.
func (t *lockedTicket) openFolder(ctx context.Context, repo Repo) (*git.Clone, error) {
	return git.OpenClone(ctx, git.CloneOptions{
		Host: t.host, Top: repo.Worktree, GitDir: repo.GitDir,
		Scratch: filepath.Join(t.box.Dir, "ticket.git"), SharedDir: t.box.RepositoriesDir(),
	})
}

// setTip records the commit at which the ticket's branch was last synced.
func (t *lockedTicket) setTip(repo Repo, tip string) error {
	return Update(t.box, func(now *Ticket) error {
		for i := range now.Repos {
			if now.Repos[i].Name == repo.Name {
				now.Repos[i].Tip = tip
			}
		}
		return nil
	})
}

// Sync copies the ticket's branch from each folder to the user's repository. The sandbox may be running. If only is
// given, just the repositories with those names are synced.
func Sync(ctx context.Context, h host.Host, box *store.Sandbox, only ...string) error {
	if box.Record.Ticket == nil {
		return nil
	}
	locked, err := lockTicket(h, box)
	if err != nil {
		return err
	}
	defer locked.unlock()
	var errs []error
	for _, repo := range locked.repos() {
		selected := len(only) == 0 || slices.Contains(only, repo.Name)
		if isIncomplete(repo) || !selected {
			continue
		}
		errs = append(errs, repoError(repo, locked.syncIfMoved(ctx, repo)))
	}
	return errors.Join(errs...)
}

// SyncOrWarn runs Sync after a command has ended, even if ctx was canceled. It returns a warning as escaped lines, or ""
// on success.
func SyncOrWarn(ctx context.Context, h host.Host, box store.Sandbox) string {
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

// repoError prefixes err with the repository's name, and adds a hint if err has none. It returns nil if err is nil.
func repoError(repo Repo, err error) error {
	if err == nil {
		return nil
	}
	return msg.WithHint(fmt.Errorf("%s: %s", msg.Escape(repo.Name), msg.Escape(err.Error())),
		cmp.Or(msg.Hint(err), "fix that, and run the command again; the ticket's folder is "+msg.Quote(repo.Worktree)))
}

// syncIfMoved syncs one folder. It runs git only if the folder's branch has moved since the last sync.
func (t *lockedTicket) syncIfMoved(ctx context.Context, repo Repo) error {
	if err := registerWorktree(t.box.ID, repo); err != nil {
		return err
	}
	folder, err := t.openFolder(ctx, repo)
	if err != nil {
		return err
	}
	defer folder.Close()
	if folder.Tip(branchPrefix+repo.Branch) == repo.Tip {
		return nil
	}
	return t.sync(ctx, repo, folder)
}

// sync sets the ticket's branch in the user's repository to the folder's commit. If the user has moved the branch since
// the last sync, only a fast-forward is allowed.
func (t *lockedTicket) sync(ctx context.Context, repo Repo, folder *git.Clone) error {
	userRepo, ref := userRepository(t.host, repo), branchPrefix+repo.Branch
	tip, was := folder.Tip(ref), userRepo.commit(ctx, ref)
	if tip == "" {
		return nil // a sandbox cannot delete the user's branch
	}
	if tip == was {
		return t.setTip(repo, tip)
	}
	if was != "" && was != repo.Tip {
		dir, err := folder.Checked()
		if err != nil {
			return err
		}
		if _, err := (repository{host: t.host, gitDir: dir}).run(ctx, "merge-base", "--is-ancestor", was, tip); err != nil {
			return msg.WithHint(fmt.Errorf("the branch %s has moved in %s, and is left as it is there", repo.Branch, repo.Origin),
				"merge it with git merge "+was+" in the ticket's folder")
		}
	}
	if err := checkNotCheckedOut(ctx, t.host, repo); err != nil {
		return err
	}
	if err := importBranch(ctx, userRepo, folder, ref, tip, was); err != nil {
		return err
	}
	return t.setTip(repo, tip)
}

// importBranch copies the commit tip from a folder to the user's repository, and moves ref from was to tip.
func importBranch(ctx context.Context, userRepo repository, folder *git.Clone, ref, tip, was string) error {
	if err := folder.Land(tip); err != nil {
		return err
	}
	if err := folder.RecordBranchMove(ref, was, tip); err != nil {
		return err
	}
	_, err := userRepo.run(ctx, "update-ref", "--no-deref", "--create-reflog", "-m", "paddock: from the ticket", ref, tip, was)
	return err
}

// checkNotCheckedOut returns an error if the ticket's branch is checked out in any worktree other than the ticket's
// folder.
func checkNotCheckedOut(ctx context.Context, h host.Host, repo Repo) error {
	list, err := Git(ctx, h, repo, "worktree", "list", "--porcelain")
	path := ""
	for line := range strings.SplitSeq(list, "\n") {
		if rest, ok := strings.CutPrefix(line, "worktree "); ok {
			path = rest
		} else if line == "branch "+branchPrefix+repo.Branch && path != repo.Worktree {
			return msg.WithHint(fmt.Errorf("the branch %s is checked out in %s", repo.Branch, msg.Escape(path)),
				"switch to another branch there, or choose another name for the ticket")
		}
	}
	return err
}

// worktreeRecordName returns the name of a ticket's entry under .git/worktrees in the user's repository.
func worktreeRecordName(id store.ID) string {
	return "paddock-" + strings.Replace(id.String(), "/", "+", 1)
}

// registerWorktree lists the folder among the user's worktrees, so that git refuses to check out or delete its branch.
func registerWorktree(id store.ID, repo Repo) error {
	reason := "paddock destroy " + id.String() + " removes it"
	reservation := git.Reservation{Name: worktreeRecordName(id), Top: repo.Worktree, Branch: repo.Branch, Reason: reason}
	return reservation.Write(repo.GitDir)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
