package ticket

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Unsaved describes the work in one repository's folder that is not on its branch.
func Unsaved(ctx context.Context, h host.Host, box *store.Sandbox, name string) (unsaved []string, err error) {
	locked, err := lockTicket(h, box)
	if err != nil {
		return nil, err
	}
	defer locked.unlock()
	for _, repo := range locked.repos() {
		if repo.Name == name {
			unsaved = locked.findUnsaved(ctx, repo)
		}
	}
	return unsaved, nil
}

// findUnsaved syncs a folder, and describes the work in it that is on no branch. Anything that cannot be checked counts
// as unsaved.
func (t *lockedTicket) findUnsaved(ctx context.Context, repo Repo) []string {
	unsaved := []string{}
	if !exists(repo.Worktree) {
		return unsaved
	}
	folder, err := t.openFolder(ctx, repo)
	if err != nil {
		return append(unsaved, "work that cannot be checked ("+err.Error()+")")
	}
	defer folder.Close()
	if err := t.sync(ctx, repo, folder); err != nil {
		unsaved = append(unsaved, "commits that your repository lacks ("+err.Error()+")")
	}
	checked := repository{host: t.host, workTree: repo.Worktree}
	if checked.gitDir, err = folder.CheckedWithIndex(); err != nil {
		return append(unsaved, "work that cannot be checked ("+err.Error()+")")
	}
	ignore, _ := Git(ctx, t.host, repo, "config", "--type=path", "core.excludesFile") // it is mostly unset
	status := []string{"status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=all", "--no-renames"}
	if _, _, err := t.host.Resolve(ignore); err == nil {
		status = append([]string{"-c", "core.excludesFile=" + ignore}, status...)
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	some := func(out string) bool { return out != "" }
	for _, check := range []struct {
		what  string
		args  []string
		found func(string) bool
	}{
		{"uncommitted changes", status, some},
		{"commits on no branch", []string{"rev-list", "-1", "HEAD", "--not", "--branches", "--remotes", "--"}, some},
		{"a submodule that cannot be checked", []string{"ls-files", "--stage", "-z"}, func(out string) bool { return hasSubmodule(repo, out) }},
	} {
		out, err := checked.run(ctx, check.args...)
		if err != nil {
			return append(unsaved, "work that cannot be checked ("+err.Error()+")")
		}
		if check.found(out) {
			unsaved = append(unsaved, check.what)
		}
	}
	if folder.HasStash() {
		unsaved = append(unsaved, "a stash")
	}
	// git removes this directory when the last linked worktree is removed.
	if exists(repo.Worktree + "/.git/worktrees") {
		unsaved = append(unsaved, "worktrees of its own")
	}
	for _, sign := range []string{"rebase-merge", "rebase-apply", "MERGE_HEAD"} {
		if exists(repo.Worktree + "/.git/" + sign) {
			return append(unsaved, "an unfinished rebase or merge")
		}
	}
	return unsaved
}

// hasSubmodule reports whether any submodule in the output of `git ls-files --stage -z` is checked out. Finding out
// more would mean running git inside the submodule.
func hasSubmodule(repo Repo, index string) bool {
	for entry := range strings.SplitSeq(index, "\x00") {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, "160000") && exists(filepath.Join(repo.Worktree, path, ".git")) {
			return true
		}
	}
	return false
}

// CheckSaved returns an error if removing a ticket's folders would lose work. It returns nil for a sandbox with no
// ticket.
func CheckSaved(ctx context.Context, h host.Host, box *store.Sandbox) error {
	if box.Record.Ticket == nil {
		return nil
	}
	locked, err := lockTicket(h, box)
	if err != nil {
		return err
	}
	defer locked.unlock()
	var found []string
	for _, repo := range locked.repos() {
		if unsaved := locked.findUnsaved(ctx, repo); len(unsaved) > 0 {
			found = append(found, repo.Worktree+" has "+strings.Join(unsaved, ", and "))
		}
	}
	if strays := locked.strayPaths(); len(strays) > 0 {
		found = append(found, strays[0]+" is in no repository")
	}
	if len(found) > 0 {
		return msg.WithHint(errors.New(msg.Escape(strings.Join(found, "; "))), "commit it on a branch, or discard it with paddock destroy --force "+box.ID.String())
	}
	return nil
}
