package e2e

import (
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// These tests have the user run git while a sandbox plants things for it. A planted command makes ~/ran.

func wantNothingRan(t *testing.T, l *lab.Lab) {
	t.Helper()
	shOnHost(l, "git status; git fsck").OK()
	if l.Exists("~/ran") {
		t.Error("git on the host ran the sandbox's command")
	}
}

func TestNestedRepositoryRunsNothingOnTheHost(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		run := startLiveRun(t, l)
		// The index can name the repository a moment before that has landed whole.
		stop := repeatOnHost(t, l, "git --no-optional-locks status || true")
		run.sh(`git init -q s; git -C s commit -q --allow-empty -m x; git add s; git -C s config core.fsmonitor 'touch ~/ran; false'
			git -C s config user.name Landed; git -C s status; test -e ~/ran`)
		awaitOnHost(l, "git ls-files s | grep s && grep Landed s/.git/config")
		wantNothingRan(t, l)
		run.end()
		stop()
		wantNothingRan(t, l)
		wantLines(t, shOnHost(l, "git -C s log --format=%s").OK(), "x")
	})
}

func TestCommondirNeverLands(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		stop := repeatOnHost(t, l, "test ! -e .git/commondir; git --no-optional-locks status")
		shInside(l, ".", `mkdir -p other/objects other/refs; cp .git/HEAD other
			git config -f other/config core.fsmonitor 'touch ~/ran; false'
			for i in $(seq 30); do echo ../other >next; mv next .git/commondir; sleep 0.01; done`).OK()
		stop()
		wantNothingRan(t, l)
		shOnHost(l, "test ! -e .git/commondir; not git -C other config core.fsmonitor").OK()
	})
}

func TestAppendedGitConfigNeverLands(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		// The gate takes git's own lock, so git may have to try again.
		stop := repeatOnHost(t, l, "until git config a.b $n; do :; done; git --no-optional-locks status")
		shInside(l, ".", `for i in $(seq 30); do printf '[core]\nfsmonitor = touch ~/ran\n' >>.git/config; sleep 0.01; done`).OK()
		last := stop()
		wantNothingRan(t, l)
		wantLines(t, shOnHost(l, "not grep fsmonitor .git/config; git config a.b").OK(), last)
	})
}

// git writes its logs and messages through a link.
func TestLinksInGitDirectories(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		l.WriteFile("~/decoy", "mine")
		run := startLiveRun(t, l)
		run.sh(`git branch landed; for f in logs/HEAD logs/refs/heads/main COMMIT_EDITMSG; do ln -s ~/decoy .git/link; mv -fT .git/link .git/$f; done
			git init -q new; git -C new commit -qm x --allow-empty; ln -s ~/decoy new/.git/FETCH_HEAD`)
		awaitOnHost(l, "git rev-parse --verify landed && test -e new/.git/HEAD")
		shOnHost(l, "await 'git commit -qm during --allow-empty'").OK()
		run.end()
		wantLines(t, shOnHost(l, "git commit -qm after --allow-empty; find .git new -type l; cat ~/decoy").OK(), "mine")
	})
}

// git status runs git in each repository that the index names, wherever that lies.
func TestRepositoriesThatGitFinds(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("file", "")
	l.InitGit()
	const tools = `repo() { git init -q $1; git -C $1 commit -qm x --allow-empty; }
		arm() { git -C $1 config core.fsmonitor 'touch ~/ran; false'; }
		add() { git -C $1 add -f $2 2>/dev/null; }
		`
	// A bare repository crosses as plain files, so a disk that drops capitals turns its HEAD into head after the first run.
	const useBare = "\narm bare; git push -q ./bare HEAD"
	first, second := "", useBare
	if !lab.WallHas(lab.KeepsCapitals) {
		first, second = useBare, ""
	}
	shInside(l, ".", tools+`for r in now now/vendor/in later clean; do repo vendor/$r; done
		add vendor/now vendor/in; add . vendor/now; add . vendor/clean; git init -q --bare bare
		arm vendor/now; arm vendor/now/vendor/in; arm vendor/later`+first).OK()
	shInside(l, ".", tools+`add . vendor/later; git -C vendor/clean commit -qm y --allow-empty
		touch vendor/was; add . vendor/was; git update-index --split-index
		rm vendor/was; repo vendor/was; git -c splitIndex.maxPercentChange=100 add -f vendor/was 2>/dev/null; arm vendor/was
		arm vendor/clean`+second).OK()
	wantNothingRan(t, l)
	wantLines(t, shOnHost(l, "not grep -r fsmonitor --include=config .; git -C bare log --all --format=%s").OK(), "First")
}

func TestRepositoriesMadeInside(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile("file", "")
	shOnHost(l, `git init -q a/mine; touch a/mine/.git/hooks/pre-push; git config --global user.name a; git config --global user.email a@b`).OK()
	shInside(l, ".", `git init -q; git add file; git commit -qm x; git remote add origin https://example.com/x
		git worktree add -q tree; git clone -q . 1/2/3/4/5; git init -q --bare bare; git clone -q . clean
		git -c protocol.file.allow=always submodule -q add "$PWD/clean" module
		for dir in .git 1/2/3/4/5/.git .git/modules/module bare a/mine/.git; do mkdir -p $dir/hooks; echo planted >$dir/hooks/pre-push; done
		git -C bare config include.path planted; git config core.pager planted; mkdir out; echo 'gitdir: /tmp/planted' >out/.git`).OK()
	shOnHost(l, `for d in . tree module 1/2/3/4/5; do git -C $d status -s; git -C $d log -1; done
		test -e a/mine/.git/hooks/pre-push; not grep -r planted --exclude-dir=bare .`).OK()
	// A bare repository crosses file by file. If its plants come before its HEAD, that is refused, and it never is a repository.
	if l.Exists("bare/HEAD") {
		shOnHost(l, "not grep -r planted bare").OK()
	} else {
		mentions(t, inQuarantine(t, l), "bare/HEAD")
	}
	// The sandbox keeps its own config and hooks.
	wantLines(t, shInside(l, ".", "git config core.pager; cat .git/hooks/pre-push").OK(), "planted", "planted")
}
