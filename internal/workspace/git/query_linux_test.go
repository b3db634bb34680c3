package git

import (
	"io/fs"
	"slices"
	"testing"
)

func TestCommittedAndTracksBelow(t *testing.T) {
	r := newRig(t, oneFile+"save dir/b; git init -q sub; (cd sub; save deep/c)")
	for name, want := range map[string]string{"a": "a\n", "dir/b": "dir/b\n", "sub/deep/c": "deep/c\n", "dir": "", "new": "", "../a": ""} {
		if got, tracked := r.Committed(name, []byte("a\n")); string(got) != want || tracked != (want != "") {
			t.Errorf("Committed(%q) = %q, %v", name, got, tracked)
		}
	}
	for dir, want := range map[string]bool{"dir": true, "sub": true, "sub/deep": true, "di": false, "sub/dir": false} {
		if r.TracksBelow(dir) != want {
			t.Errorf("TracksBelow(%q) = %v", dir, !want)
		}
	}
}

func TestUserHad(t *testing.T) {
	r := newRig(t, oneFile+"git branch without; save p ancient; save p old; git switch -qc topic; save p topic; "+
		"git switch -q --detach; save p fetched; git update-ref refs/remotes/origin/pr HEAD; git switch -q main")
	want := func(mode fs.FileMode, content string, had bool) {
		t.Helper()
		if r.IsOnUserBranch("p", mode, []byte(content)) != had {
			t.Errorf("UserHad(%v, %q) = %v", mode, content, !had)
		}
	}
	want(0o644, "topic\n", true)
	want(0o755, "topic\n", false)
	want(0, "", false)
	r.pass.Quarantined = []string{"p"}
	r.in("git branch back main~; git branch pr origin/pr; git switch -qc own; save p own; git switch -q without")
	want(0, "", true)
	r.out("for b in own pr; do git update-ref refs/heads/$b $(git commit-tree -p $b -m top $b^{tree}); done")
	for _, content := range []string{"ancient\n", "fetched\n", "own\n"} {
		want(0o644, content, false)
	}
	want(0o644, "old\n", true)
	r.user("echo edited >p")
	want(0, "", false)
}

func TestUsersCommitDoesNotLaunderAStagedFile(t *testing.T) {
	r := newRig(t, oneFile)
	r.pass.Quarantined = []string{"p"}
	r.in("echo theirs >p; git add p")
	r.out("save b")
	if r.IsOnUserBranch("p", 0o644, []byte("theirs\n")) || !r.IsOnUserBranch("b", 0o644, []byte("b\n")) {
		t.Error("only b is the user's")
	}
}

func TestProtected(t *testing.T) {
	r := newRig(t, oneFile+"git config includeIf.onbranch:x.path ../conf/git; mkdir conf .git/hooks; printf '[core]\nhooksPath = .husky/_\n' >conf/git; "+
		"ln -s ../../scripts/check .git/hooks/pre-push")
	fresh, err := OpenMirror(r.opts)
	r.check(err)
	got := fresh.Protected()
	if !slices.Equal(got.Paths, []string{".husky", ".husky/_", "conf/git", "scripts/check"}) || !slices.Equal(got.HookDirs, []string{".husky/_"}) {
		t.Errorf("at first: %q", got)
	}
	r.out("rm .git/hooks/pre-push; : >conf/git; git config --global core.hooksPath ~/w/global")
	if got := r.Protected(); !slices.Equal(got.Paths, []string{"conf/git", "global"}) || len(got.HookDirs) > 0 {
		t.Errorf("later: %q", got)
	}
}
