package git

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func (r *rig) wantNoNote() {
	r.Helper()
	if len(r.notes) > 0 {
		r.Errorf("notes: %q", r.notes)
	}
}

func TestOnlyReachableBorrowedObjectsGoIn(t *testing.T) {
	r := newRig(t, "git init -q ../away/r; (cd ../away/r; save a; git switch -qc later; save l; git switch -qc private main; save key SECRET; git switch -q main); "+
		"git clone -q --shared --single-branch ../away/r .; ln -s ~/away/r/.git .git/lfs")
	const leaks = "git cat-file --batch-all-objects --batch | grep -ac SECRET || :; find ~/lent -name lfs"
	r.wantSandbox(leaks+"; git show HEAD:a", "0\na")
	r.out("git fetch -q origin later; git merge -q FETCH_HEAD; save b")
	r.wantSandbox(leaks+"; git show HEAD:l", "0\nl")
	r.in("git clone -q --shared . copy; echo copy >.git/info/exclude; save c; git gc -q")
	r.restart()
	r.user("mkdir -p .git/info; echo copy >.git/info/exclude")
	r.wantInStep(".", "copy")
}

func TestMalformedObjectsDoNotLand(t *testing.T) {
	t.Parallel()
	const forge = `commit() { printf 'tree %s\nauthor %s\ncommitter a <b> 1 +0000\n\nm\n' $1 "$2" | git hash-object -w -t commit --literally --stdin; }
		good=$(git rev-parse HEAD^{tree}); `
	for name, newGit := range map[string]bool{"old": false, "new": true} {
		t.Run(name, func(t *testing.T) {
			var options []func(*Options)
			if newGit {
				options = append(options, withNewGit(t))
			}
			r := newRig(t, oneFile, options...)
			r.in(forge + `for kind in commit tree tag; do echo junk | git hash-object -w -t $kind --literally --stdin; done
				commit $good 'a <b> 1 +1' >.git/refs/heads/zone
				commit $(printf '040000 tree %s\t.git\n' $good | git mktree) 'a <b> 1 +0000' >.git/refs/heads/dotgit; save b`)
			r.wantNote("hasDotgit")
			const state = "git fsck --no-dangling --no-progress; git branch --format='%(refname:short) %(subject)'; find .git/objects -name 'tmp*'"
			r.wantUser(state, "main b")
			r.in("git rev-parse dotgit | git pack-objects -q --revs .git/objects/pack/pack")
			r.wantNote("is malformed")
			r.wantUser(state, "main b")
			// A fetch brings old history in a pack.
			r.in("git rev-parse zone | git pack-objects -q --revs .git/objects/pack/pack")
			r.wantUser("git branch --format='%(refname:short)'", "main\nzone")
		})
	}
}

func TestPartialCloneMadeInsideLands(t *testing.T) {
	r := newRig(t, oneFile+"git init -q ../r; cd ../r; git config uploadpack.allowFilter true; save a old; save a new")
	r.in("git clone -q --filter=blob:none file://$HOME/r p; cd p; save b")
	r.wantNote("is a partial clone")
	r.wantUser("cd p; git log --format=%s; git status --porcelain; git gc -q; git fsck --no-dangling; git remote", "b\nnew\nold")
	r.wantSandbox("git -C p show HEAD~2:a", "old")
	r.out("cd p; git remote add origin file://$HOME/r; git config remote.origin.promisor true")
	r.wantBoth("git -C p show HEAD~2:a", "old")
}

func TestFetchHeadIsCarriedBetweenCommands(t *testing.T) {
	r := newRig(t, oneFile+"git clone -q . ../r; cd ../r; git switch -qc one; save one; git switch -qc two; save two; git switch -qc three; save three")
	const fetched = "git log -1 --format=%s FETCH_HEAD"
	r.sandbox("git fetch -q ../r one")
	r.syncWith(Pass{Land: true})
	r.wantUser("find .git -name FETCH_HEAD", "")
	if !r.Dirty() {
		t.Error("nothing calls for a pass when the command ends")
	}
	r.sync()
	r.wantUser(fetched, "one")
	r.out("git fetch -q ../r two")
	r.wantSandbox(fetched, "two")
	r.in("git fetch -q ../r three") // The user's pull may not have read theirs yet.
	r.wantUser(fetched, "two")
	r.wantNoNote()
}

func TestSymbolicRefCannotDivertAPush(t *testing.T) {
	r := newRig(t, oneFile+"git branch topic; git update-ref refs/remotes/origin/main HEAD")
	r.in("git symbolic-ref refs/heads/topic refs/heads/main; git symbolic-ref refs/remotes/origin/x refs/heads/main; " +
		"git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main")
	r.wantNote("refs/heads/topic did not land")
	r.wantUser("git for-each-ref --format='%(symref)' | xargs", "refs/remotes/origin/main")
}

func TestUpstreamCannotDivertAPush(t *testing.T) {
	r := newRig(t, oneFile+"git remote add origin https://example.com/a; git remote add public https://example.com/b; "+
		"git config push.default upstream; git config http.extraHeader 'X: y'")
	r.in(`track() { git branch -f $1; git config branch.$1.remote $2; git config branch.$1.merge refs/heads/$3; }
		track x public x; track y origin main; track z origin z; git remote add new https://example.org/c`)
	r.wantUser("git config --get-regexp '^branch'; git remote", "branch.z.merge refs/heads/z\nbranch.z.remote origin\norigin\npublic")
}

func TestCommitWaitsForALockedIndex(t *testing.T) {
	r := newRig(t, oneFile+"touch .git/index.lock")
	r.in("save b; git branch other")
	r.wantNote("index.lock")
	r.wantUser("git log -1 --format=%s; git log -1 --format=%s other", "a\nb")
	r.out("rm .git/index.lock")
	r.wantUser("git log -1 --format=%s", "b")
	r.wantInStep()
}

func TestCommitWaitsForTheLockedIndexOfAWorktree(t *testing.T) {
	r := newRig(t, oneFile+"git worktree add -q tree; touch .git/worktrees/tree/index.lock")
	r.in("save b; cd tree; save c")
	r.wantNote("index.lock")
	r.wantUser("git log -1 --format=%s; git log -1 --format=%s tree --", "b\na")
	r.out("rm .git/worktrees/tree/index.lock")
	r.wantUser("git log -1 --format=%s tree --", "c")
	r.wantInStep("tree")
}

func TestQuarantineHoldsInASparseCheckout(t *testing.T) {
	r := newRig(t, oneFile+"save p; save out/x; git sparse-checkout set in")
	r.pass.Quarantined = []string{"p", "added"}
	r.in("save p new; save added")
	r.wantNote("git overlooks your p")
	r.user("git status; echo mine >a; git add -A; git commit -qam mine")
	r.sync()
	r.wantBoth("git show --format= --name-only; git status --porcelain", "a")
	r.pass.Quarantined = nil
	r.sync()
	r.wantBoth("git ls-files -v", "H a\nH added\nS out/x\nH p")
	r.wantInStep()
}

func TestBlobStagedWithNoFileIsNotTheUsers(t *testing.T) {
	r := newRig(t, oneFile+"git config core.hooksPath hooks; git switch -qc topic; save q; git switch -q main")
	r.in(`stage() { git update-index --add --cacheinfo 100644,$(echo $1 | git hash-object -w --stdin),$1; }; stage p; stage q; stage hooks/pre-push`)
	r.wantNote("another version of hooks/pre-push")
	r.out("save b")
	if r.IsOnUserBranch("p", 0o644, []byte("p\n")) || !r.IsOnUserBranch("q", 0o644, []byte("q\n")) {
		t.Error("only q is the user's")
	}
}

func TestProgramsThatConfigNamesAreProtected(t *testing.T) {
	r := newRig(t, oneFile+"mkdir src; git config core.fsmonitor tools/watch; git config filter.a.clean 'python3 -u strip.py %f'; "+
		"git config filter.b.clean 'git-lfs clean'; git config diff.c.textconv \"$PWD/show src/\"; git config alias.d '!./d'")
	got := r.Protected()
	if !slices.Equal(got.Paths, []string{"show", "strip.py", "tools/watch"}) || !slices.Equal(got.Programs, []string{"strip.py", "tools/watch"}) {
		t.Errorf("protected: %q", got)
	}
}

func TestNewRepositoryInAnOldDirectoryIsNamed(t *testing.T) {
	r := newRig(t, oneFile+"save old/x; save other/y")
	r.openedAt = time.Now()
	for r.user("touch ~/tick; find ~/tick -newermt "+r.openedAt.Format("'2006-01-02 15:04:05.000000000 -0700'")) == "" {
		time.Sleep(time.Millisecond) // The times of files lag behind the clock.
	}
	r.in("git init -q new; (cd new; save z); git worktree add -q tree")
	r.wantNoNote()
	r.in("git init -q old; mv tree/.git other; git worktree repair other")
	notes := strings.Join(r.notes, "\n")
	if !strings.Contains(notes, "old is now a workspace") || !strings.Contains(notes, "other is now a workspace") {
		t.Errorf("notes: %q", r.notes)
	}
}

// The stamps of the user's files are then just what they were before anything landed.
func TestUserRemovesWhatHasJustLanded(t *testing.T) {
	r := newRig(t, oneFile)
	r.in("git branch x; git rev-parse HEAD >.git/MERGE_HEAD; sleep 0.02")
	r.out("git branch -qD x; rm .git/MERGE_HEAD; rm -f .git/packed-refs")
	r.wantBoth("git branch --list x; find .git -name MERGE_HEAD", "")
}

func TestSmallStoreIsLentOnRequest(t *testing.T) {
	r := newRig(t, oneFile, func(o *Options) { o.AlwaysLend = true })
	if len(r.mounts) != 1 {
		t.Errorf("mounts: %v", r.mounts)
	}
	r.wantInStep()
}

func TestQuarantinedChangeOfModeIsNotReverted(t *testing.T) {
	r := newRig(t, oneFile+"save p")
	r.pass.Quarantined = []string{"p"}
	r.in("chmod +x p; git commit -qam mode")
	r.out("echo mine >a; git commit -qam mine")
	r.wantBoth("git show --format= --name-only", "a")
}

func TestSharedStoreIsNamedAndNotCopied(t *testing.T) {
	r := newRig(t, "git init -q ../r; (cd ../r; save a); git clone -q --shared ../r .", func(o *Options) {
		o.Shared = []string{o.Host.Home + "/r/.git/objects"}
	})
	later := r.user("cd ../r; save later; git rev-parse HEAD")
	r.opts.Shared = nil
	r.restart()
	r.wantSandbox("git log --format=%s "+later+"; find ~/state -name 'git-borrowed-*'", "later\na")
	r.opts.Shared = []string{}
	r.restart()
	r.wantSandbox("git cat-file -t "+later+" 2>/dev/null || git show HEAD:a", "a")
	r.wantInStep()
}
