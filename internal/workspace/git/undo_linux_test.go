package git

import (
	"slices"
	"testing"
)

func TestUndoCanBeUndone(t *testing.T) {
	r := newRig(t, oneFile+"git branch gone; git switch -qc other; save a other; git switch -q main; echo x >>a; git stash -q")
	const state = "git for-each-ref; git symbolic-ref HEAD; git ls-files -s; git stash list; git remote; find . -name .git -o -name 'MERGE_*' | sort"
	before := r.user(state)
	r.in("git branch -qD gone; git switch -qc topic; git stash pop -q; git commit -qam x; git remote add new https://example.com/r; git init -q s")
	r.in("git merge -q other || :")
	after := r.user(state)
	h := r.history(r.segments...)
	var names []string
	for _, c := range h.Refs() {
		names = append(names, c.Repo+" "+c.Name)
	}
	if want := []string{".git HEAD", ".git refs/heads/gone", ".git refs/heads/topic", ".git refs/stash", "s/.git HEAD"}; !slices.Equal(names, want) {
		t.Errorf("refs: %q", names)
	}
	if got, want := h.State(), []string{".git/MERGE_HEAD", ".git/MERGE_MODE", ".git/MERGE_MSG", ".git/config", ".git/index", "s/.git"}; !slices.Equal(got, want) {
		t.Errorf("state: %q", got)
	}

	left := r.undo(r.segments...)
	r.wantBoth(state, before)
	if h := r.history(r.segments...); len(left)+len(h.Refs())+len(h.State()) > 0 {
		t.Errorf("left: %v, refs: %v, state: %v", left, h.Refs(), h.State())
	}
	r.undo(r.segments[1])
	r.wantBoth(state, after)
}

func TestUndoLeavesTheUsersWork(t *testing.T) {
	r := newRig(t, oneFile)
	r.in("git branch theirs; git switch -qc shared; save b; save c; echo s >>a; git stash -qm sandbox; git init -q s")
	r.out("git branch mine; save b mine; echo u >>a; git stash -qm user; cd s; save x")
	var paths []string
	for _, left := range r.undo(r.segments...) {
		paths = append(paths, left.Path)
	}
	if want := []string{"s/.git", ".git/index", ".git/HEAD", ".git/refs/heads/shared"}; !slices.Equal(paths, want) {
		t.Errorf("left: %q", paths)
	}
	r.wantBoth("git branch | xargs; git ls-files | xargs; git stash list --format=%s; git -C s log --format=%s", "main mine * shared\na b\nOn shared: user\nx")
}
