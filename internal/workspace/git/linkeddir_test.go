package git

import (
	"strings"
	"testing"
)

func TestLinkedDir(t *testing.T) {
	t.Parallel()
	const (
		other = "repo ../other; git -C ../other worktree add -q ../theirs; "
		// dress makes a directory look like the repository of ~/p/a.
		dress = `dress() { mkdir -p a $1/worktrees/w $1/objects $1/refs; echo ref: refs/heads/x >$1/HEAD
			echo ~/p/a/.git >$1/worktrees/w/gitdir; echo gitdir: ../$1/worktrees/w >a/.git; }; `
	)
	for name, c := range map[string]struct{ script, top, want string }{
		"plain":                {"repo .", "p", ""},
		"worktree":             {"repo .; git worktree add -q ../w", "w", "p/.git"},
		"bare":                 {"repo .; git clone -q --bare . b.git; git -C b.git worktree add -q ../w", "p/w", "p/b.git"},
		"bare of any name":     {"repo .; git clone -q --bare . ../store; git -C ../store worktree add -q ../w", "w", "store"},
		"within its bare":      {"repo .; git clone -q --bare . ../store; git -C ../store worktree add -q w", "store/w", "store"},
		"submodule":            {"repo .; repo ../o; git submodule -q add ../o a/b", "p/a/b", "p/.git/modules/a/b"},
		"to keys":              {"mkdir ../.ssh; echo gitdir: ../.ssh >.git", "p", ""},
		"to a repository":      {other + "echo gitdir: ../other/.git >.git", "p", ""},
		"to another worktree":  {other + "cp ../theirs/.git .", "p", ""},
		"link":                 {other + "ln -s ../theirs/.git .", "p", ""},
		"fifo":                 {"mkfifo f; echo gitdir: f >.git", "p", ""},
		"dressed, no HEAD":     {dress + "dress .; echo x >HEAD", "p/a", ""},
		"dressed, no objects":  {dress + "dress .; rmdir objects", "p/a", ""},
		"dressed checkout":     {dress + "repo .; dress .", "p/a", ""},
		"dressed in checkout":  {dress + "repo .; dress keys", "p/a", ""},
		"commondir is ignored": {other + dress + "dress x.git; echo ~/other/.git >x.git/worktrees/w/commondir", "p/a", "p/x.git"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newScratchHome(t)
			h.sh(c.script)
			home := h.host.Home + "/"
			if got := strings.TrimPrefix(LinkedDir(home+c.top), home); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
