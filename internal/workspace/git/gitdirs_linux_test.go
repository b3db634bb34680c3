package git

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const nested = "git init -q sub; (cd sub; save x; " + largeStore + "git config alias.mine status; mkdir .git/hooks; echo hook >.git/hooks/pre-push); "

func TestNestedRepositoryIsMadeMovedAndRemoved(t *testing.T) {
	r := newRig(t, oneFile+largeStore+nested)
	r.sandbox("git clone -q . clone; git clone -q --shared . shared; cp -r sub twin; mv sub moved")
	if got, want := r.sync().Entries, []string{"clone/.git", "moved/.git", "shared/.git", "sub/.git", "twin/.git"}; !slices.Equal(got, want) {
		t.Errorf("entries: %q", got)
	}
	r.in("mv twin twin-moved; git init -q twin")
	r.wantUser("git -C twin-moved log --format=%s; git -C twin for-each-ref; ls twin/.git/HEAD", "x\ntwin/.git/HEAD")
	r.wantUser("find . -name alternates -o -name pre-push | wc -l", "1")
	r.restart()
	r.wantInStep("clone", "shared", "twin-moved", "moved")
	r.in("rm -rf clone shared twin twin-moved moved")
	r.wantUser("find . -name .git", "./.git")
	if left := r.undo(r.segments...); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
	r.wantUser("find . -name .git | sort; cd sub; git config alias.mine; cat .git/hooks/pre-push; git fsck --no-dangling", "./.git\n./sub/.git\nstatus\nhook")
}

func TestRepositoryWithRelativeConfigIsNotMoved(t *testing.T) {
	r := newRig(t, oneFile+nested+"git -C sub config include.path ../settings")
	r.in("mv sub moved; printf '[core]\npager = evil\n' >moved/settings")
	r.wantUser("find . -name .git | sort; cd moved; git config core.pager || :; git log --format=%s", "./.git\n./moved/.git\nx")
}

func TestRemovalKeepsWhatTheUserChanged(t *testing.T) {
	r := newRig(t, oneFile+nested)
	r.user("cd sub; save y")
	r.in("rm -rf sub")
	r.wantNote("you have changed it since")
	r.wantBoth("git -C sub log --format=%s", "y\nx")
}

func TestUserMakesAndRemovesARepository(t *testing.T) {
	r := newRig(t, "")
	r.out(nested)
	r.wantInStep("sub")
	r.out("rm -rf sub")
	r.in(oneFile)
	r.wantBoth("find . -name .git", "./.git")
	r.wantInStep()
}

func TestSubmodules(t *testing.T) {
	r := newRig(t, oneFile+"git init -q ../lib; (cd ../lib; save l); git submodule -q add ../lib old; git commit -qm old")
	r.in("git submodule -q add ../lib deps/new; git commit -qm new; (cd old; save o); git mv old renamed; git commit -qam moved")
	r.wantInStep(".", "renamed", "deps/new")
	r.wantBoth("git -C renamed config core.worktree; git -C deps/new config core.worktree", "../../../renamed\n../../../../deps/new")
	r.in("git submodule -q deinit deps/new")
	r.wantUser("find deps -name .git", "")
	r.in("git submodule -q update --init; git clone -q ../lib own; git submodule -q add ../lib own")
	r.in("git submodule -q absorbgitdirs 2>/dev/null")
	r.wantInStep(".", "deps/new", "own")
	if left := r.undo(r.segments...); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
	r.wantUser("find . -name .git | sort; git -C old config core.worktree; git -C old log --format=%s", "./.git\n./old/.git\n../../../old\nl")
}

func TestWorktrees(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"files", "reftable"} {
		t.Run(format, func(t *testing.T) {
			r := newRig(t, "git init -q --ref-format="+format+"; save a; git worktree add -q ../away/theirs", withNewGit(t))
			r.in("git worktree add -q trees/one; (cd trees/one; save b); git worktree add -q ../beside; git worktree prune; git gc -q; ! git branch -D theirs")
			r.wantInStep("trees/one")
			if got := r.WorktreesOutside(); !slices.Equal(got, []string{r.home + "/beside"}) {
				t.Errorf("beside: %q", got)
			}
			r.in("git worktree move trees/one trees/two")
			r.wantInStep("trees/two")
			r.wantUser("git worktree list --porcelain | sed -n 's,^worktree .*/,,p' | sort | xargs", "theirs two w")
			r.in("git update-ref refs/heads/theirs one; git worktree remove trees/two; rm -rf .git/worktrees/theirs")
			r.wantNote("checked out in another worktree")
			r.wantUser("ls .git/worktrees; cd ../away/theirs; git status --porcelain; git log --format=%s", "theirs\na")
			r.wantInStep()
		})
	}
}

func TestWorkspaceIsALinkedWorktree(t *testing.T) {
	r := newRig(t, "git init -q ../away/r; cd ../away/r; save a; git worktree add -q ~/w", func(o *Options) {
		home := filepath.Dir(o.Root)
		o.Outside = map[string]string{home + "/away/r/.git": home + "/outside"}
	})
	r.in("save b; echo x >>a; git stash -q; git update-ref refs/heads/main HEAD; git --git-dir ~/away/r/.git symbolic-ref HEAD refs/heads/w; rm .git")
	r.wantNote("checked out in another worktree")
	r.wantInStep()
	r.wantUser("git log -1 --format=%s; cd ../away/r; git status -sb; git log --format=%s", "b\n## main\na")
	r.undo(r.segments...)
	r.wantBoth("git log --format=%s; git stash list", "a")
}

func TestRemovedRepositoryIsKeptOnAnotherFileSystem(t *testing.T) {
	r := newRig(t, oneFile+nested)
	segment, err := os.MkdirTemp("/dev/shm", "segment")
	if err != nil {
		lab.Skip(t, "needs /dev/shm")
	}
	defer os.RemoveAll(segment)
	r.segments, r.marked = []string{segment}, true
	r.in("rm -rf sub")
	r.wantUser("find . -name .git", "./.git")
	r.undo(segment)
	r.wantUser("cd sub; git fsck --no-dangling; git log --format=%s; cat .git/hooks/pre-push", "x\nhook")
}
