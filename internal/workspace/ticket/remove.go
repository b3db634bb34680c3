package ticket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxBranches bounds the other branches that are saved from one folder.
const maxBranches = 200

// A State is how one folder of a ticket stands.
type State struct {
	Name   string `json:"name"`
	Path   string `json:"path"`
	Origin string `json:"origin"`
	Branch string `json:"branch"`
	Base   string `json:"base"`
	// Ahead and Behind count commits against the base as it was last fetched.
	Ahead  int `json:"ahead"`
	Behind int `json:"behind"`
	// Unsaved lists what would be lost with the folder.
	Unsaved []string `json:"unsaved"`
}

// List returns the state of each folder, having done what Sync does.
func List(ctx context.Context, h host.Host, box *store.Sandbox) ([]State, error) {
	t, err := take(h, box)
	if err != nil {
		return nil, err
	}
	defer t.end()
	var states []State
	for _, r := range t.repos() {
		s := State{Name: r.Name, Path: r.Worktree, Origin: r.Origin, Branch: r.Branch, Base: r.Base}
		s.Unsaved = t.examine(ctx, r)
		own := users(t.host, r)
		// Without one of the branches there is nothing to count.
		counts, _ := own.run(ctx, "rev-list", "--left-right", "--count", baseCommit(ctx, own, r)+"..."+heads+r.Branch, "--")
		_, _ = fmt.Sscan(counts, &s.Behind, &s.Ahead)
		states = append(states, s)
	}
	return states, nil
}

// examine syncs a folder, and returns what no branch holds. What cannot be checked counts.
func (t *turn) examine(ctx context.Context, r Repo) []string {
	unsaved := []string{}
	if !exists(r.Worktree) {
		return unsaved
	}
	folder, err := t.openFolder(ctx, r)
	if err != nil {
		return append(unsaved, "work that cannot be checked ("+err.Error()+")")
	}
	defer folder.Close()
	if err := t.sync(ctx, r, folder); err != nil {
		unsaved = append(unsaved, "commits that your repository lacks ("+err.Error()+")")
	}
	checked := repository{host: t.host, tree: r.Worktree}
	if checked.dir, err = folder.CheckedWithIndex(); err != nil {
		return append(unsaved, "work that cannot be checked ("+err.Error()+")")
	}
	ignore, _ := Git(ctx, t.host, r, "config", "--type=path", "core.excludesFile") // it is mostly unset
	status := []string{"status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=all", "--no-renames"}
	if _, _, err := t.host.Resolve(ignore); err == nil {
		status = append([]string{"-c", "core.excludesFile=" + ignore}, status...)
	}
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	some := func(out string) bool { return out != "" }
	for _, check := range []struct {
		what  string
		args  []string
		found func(string) bool
	}{
		{"uncommitted changes", status, some},
		{"commits on no branch", []string{"rev-list", "-1", "HEAD", "--not", "--branches", "--remotes", "--"}, some},
		{"a submodule that cannot be checked", []string{"ls-files", "--stage", "-z"}, func(out string) bool { return hasSubmodule(r, out) }},
	} {
		if out, err := checked.run(ctx, check.args...); err != nil {
			return append(unsaved, "work that cannot be checked ("+err.Error()+")")
		} else if check.found(out) {
			unsaved = append(unsaved, check.what)
		}
	}
	if folder.HasStash() {
		unsaved = append(unsaved, "a stash")
	}
	// git removes this directory with the last of them.
	if exists(r.Worktree + "/.git/worktrees") {
		unsaved = append(unsaved, "worktrees of its own")
	}
	for _, sign := range []string{"rebase-merge", "rebase-apply", "MERGE_HEAD"} {
		if exists(r.Worktree + "/.git/" + sign) {
			return append(unsaved, "an unfinished rebase or merge")
		}
	}
	return unsaved
}

// hasSubmodule reports whether one of an index's gitlinks is checked out. git would have to run in it to tell more.
func hasSubmodule(r Repo, index string) bool {
	for entry := range strings.SplitSeq(index, "\x00") {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, "160000") && exists(filepath.Join(r.Worktree, path, ".git")) {
			return true
		}
	}
	return false
}

// CheckSaved fails if the removal of a ticket's folders would lose work. It passes for a sandbox with no ticket.
func CheckSaved(ctx context.Context, h host.Host, box *store.Sandbox) error {
	if box.Record.Ticket == nil {
		return nil
	}
	t, err := take(h, box)
	if err != nil {
		return err
	}
	defer t.end()
	var found []string
	for _, r := range t.repos() {
		if unsaved := t.examine(ctx, r); len(unsaved) > 0 {
			found = append(found, r.Worktree+" has "+strings.Join(unsaved, ", and "))
		}
	}
	if strays := t.strays(); len(strays) > 0 {
		found = append(found, strays[0]+" is in no repository")
	}
	if len(found) > 0 {
		return msg.WithHint(errors.New(msg.Escape(strings.Join(found, "; "))), "commit it on a branch, or give it up with paddock destroy --force "+box.ID.String())
	}
	return nil
}

func (t *turn) place() string { return filepath.Dir(t.repos()[0].Worktree) }

// aside holds what is half made or half removed, out of the sandbox's reach. No sandbox's name starts with a dot.
func (t *turn) aside() string {
	return filepath.Join(filepath.Dir(t.place()), "."+filepath.Base(t.place()))
}

// strays lists what lies beside the folders.
func (t *turn) strays() (paths []string) {
	known := map[string]bool{}
	for _, r := range t.repos() {
		known[r.Name] = true
	}
	entries, _ := os.ReadDir(t.place()) // it may be gone
	for _, entry := range entries {
		// Programs leave empty directories about.
		if path := filepath.Join(t.place(), entry.Name()); !known[entry.Name()] && (!entry.IsDir() || os.Remove(path) != nil) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Remove saves the branches of a ticket whose sandbox has stopped, and removes its folders.
// It does nothing for a sandbox with no ticket. notify shows the user escaped lines.
func Remove(ctx context.Context, h host.Host, box *store.Sandbox, force bool, notify func(string)) error {
	if box.Record.Ticket == nil {
		return nil
	}
	if force {
		_ = Sync(ctx, h, box) // a branch that this cannot move is saved with the others
	} else if err := CheckSaved(ctx, h, box); err != nil {
		return err
	}
	t, err := take(h, box)
	if err != nil {
		return err
	}
	defer t.end()
	for _, r := range t.repos() {
		if !exists(r.Worktree) {
			continue
		}
		if err := t.saveBranches(ctx, r, notify); err != nil && !force {
			return msg.WithHint(about(r, err), "mend that, or give those branches up with paddock destroy --force "+box.ID.String())
		} else if err != nil {
			notify("warning: " + about(r, err).Error())
		}
	}
	// Half a folder would look like uncommitted work to the next attempt.
	gone := t.aside()
	if err := store.RemoveFolder(gone); err != nil {
		return err
	}
	if exists(t.place()) {
		if err := os.Rename(t.place(), gone); err != nil {
			return err
		}
	}
	for _, r := range t.repos() {
		if root, err := os.OpenRoot(r.GitDir); err == nil {
			if err := errors.Join(root.RemoveAll("worktrees/"+recordOf(box.ID)), root.Close()); err != nil {
				return about(r, err)
			}
		}
	}
	return store.RemoveFolder(gone)
}

// saveBranches gives the user's repository each branch of the folder that has commits which it lacks.
// They go under a name of the ticket's, so that a sandbox can neither move nor shadow a ref of the user's.
func (t *turn) saveBranches(ctx context.Context, r Repo, notify func(string)) error {
	folder, err := t.openFolder(ctx, r)
	if err != nil {
		return err
	}
	defer folder.Close()
	branches := folder.Branches()
	if len(branches) > maxBranches {
		return fmt.Errorf("it has over %d branches", maxBranches)
	}
	own := users(t.host, r)
	// The user may have fetched a branch by hand, which brings none of its large files.
	failure := folder.LandLFS()
	for _, ref := range branches {
		tip := folder.Tip(ref)
		if lacks, err := own.run(ctx, "rev-list", "-1", tip, "--not", "--branches", "--remotes", "--"); err == nil && lacks == "" {
			continue
		}
		name := "paddock/" + t.box.ID.String() + "/" + strings.TrimPrefix(ref, heads)
		if own.commit(ctx, heads+name) != "" {
			name += "-" + tip[:8]
		}
		// One damaged branch must not cost the others.
		if err := bring(ctx, own, folder, heads+name, tip, ""); err != nil {
			failure = fmt.Errorf("the branch %s: %w", strings.TrimPrefix(ref, heads), err)
			continue
		}
		notify(msg.Escape(fmt.Sprintf("%s: kept the branch %s as %s", r.Name, strings.TrimPrefix(ref, heads), name)))
	}
	return failure
}
