package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestChangesCrossWhileTheCommandRuns(t *testing.T) {
	lab.Core(t, lab.LiveWorkspace)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("old", "")
	run := startLiveRun(t, l)
	run.sh(`mkdir -p a/b; echo new >a/b/new; chmod 750 a/b/new; touch -d @1000000000 a/b/new; rm old
		(while test ! -e stop; do echo line; sleep 0.05; done >growing 2>&1 &)`)
	awaitOnHost(l, `test ! -e old -a "$(stat -c '%a %Y %s' a/b/new)" = '750 1000000000 4' && grep line growing`)
	shOnHost(l, "mv a moved; touch stop").OK()
	wantLines(t, run.sh("gone a; await 'test -e stop -a -s moved/b/new'; stat -c '%a %Y' moved/b/new"), "750 1000000000")
	run.end()
}

func TestHostEditWakesInotify(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace, lab.HostKernel)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	run := l.Command("paddock", "run", "--", "python3", "-c", readAtEachEvent).Start()
	run.WaitFor("watching")
	l.WriteFile("notes", "SAVE=20 hidden-value is only a word here")
	// This is also the twin of TestSavedSecretIsNeverSeen: the reader does find what is there.
	wantLines(t, run.Wait().OK(), "watching", "leaks: 1")
}

// freeze stops the gate of a run, so that a test decides what happens before it looks again.
func freeze(l *lab.Lab, run *lab.Cmd) {
	run.Signal(syscall.SIGSTOP)
	l.Eventually("paddock to stop", func() bool { return lab.State(run.Process.Pid) == "T" })
}

// whileFrozen starts a run, and has it do a script while its gate is stopped. The two sides signal through a share.
func whileFrozen(l *lab.Lab, script string) *lab.Cmd {
	signals := l.Mkdir("~/signals")
	run := startScript(l, "echo ready; await 'test -e /signals/go'; "+script+"; touch /signals/done; await 'test -e /signals/end'",
		"--share", signals+":/signals:rw")
	freeze(l, run)
	l.WriteFile("~/signals/go", "")
	l.Eventually("the script to end", func() bool { return l.Exists("~/signals/done") })
	return run
}

func TestConflictKeepsBothVersions(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace, lab.HostKernel)
	t.Parallel()
	l := lab.New(t)
	shOnHost(l, "echo first | tee both edited removed").OK()
	run := whileFrozen(l, "echo theirs | tee both removed; rm edited")
	shOnHost(l, "echo mine | tee both edited; rm removed; touch ~/signals/end").OK()
	run.Signal(syscall.SIGCONT)
	r := run.Wait()
	r.OK()
	mentions(t, r.Stderr, "both you and the sandbox changed both", "edited is kept", "removed is kept")
	const show = "cat both both.paddock-sync-* edited removed"
	wantLines(t, shOnHost(l, show).OK(), "mine", "theirs", "mine", "theirs")
	wantLines(t, shInside(l, ".", show).OK(), "mine", "theirs", "mine", "theirs")
}

func TestNextCommandLandsWhatAKillLeft(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace, lab.HostProcesses)
	t.Parallel()
	for _, next := range []string{"run -- true", "diff", "destroy"} {
		t.Run(next, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.InitGit()
			run := whileFrozen(l, "echo work >work; git add work; git commit -qm work; echo planted >.envrc")
			run.Signal(syscall.SIGKILL)
			run.Wait()
			l.Eventually("the sandbox to end", func() bool { return len(l.Processes()) == 0 })
			wantLines(t, shOnHost(l, "ls -A").OK(), ".git")
			r := l.Sh("paddock " + next)
			r.OK()
			mentions(t, r.Stderr, "did not end cleanly", ".envrc")
			wantLines(t, shOnHost(l, "ls -A; git status --short; git log --format=%s").OK(), ".git", "work", "work", "First")
		})
	}
}

func TestWorkThatAFullDiskRefusedLandsLater(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.AsUser(func() error {
		return syscall.Mount("tmpfs", l.Project, "tmpfs", 0, fmt.Sprintf("size=1m,mode=755,uid=%d,gid=%d", l.UID, l.GID))
	})
	shOnHost(l, "echo mine >work; head -c 900K /dev/zero >filler").OK()
	mentions(t, shInside(l, ".", "head -c 500K /dev/zero >work").Stderr, "no space left", "not everything has landed")
	wantLines(t, shOnHost(l, "ls -A; cat work; rm filler").OK(), "filler", "work", "mine")
	wantLines(t, shOnHost(l, "paddock run -- true; ls -A; wc -c <work").OK(), "work", "512000")
}

func TestOverlappingRunsShareTheirWork(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("private", "mine\n")
	l.InitGit()
	l.WriteFile("private", "hidden-value\n")
	first, second := startLiveRun(t, l), startLiveRun(t, l, "--mask", "private")
	first.sh("grep -q hidden-value private; echo one >one; git add one; git commit -qm one")
	second.sh(`await 'git log -1 | grep -q one'; await 'test -s one && git diff --quiet --cached'; not grep hidden-value private
		echo two >two; git add two; git commit -qm two`)
	first.sh("await 'test -s two'")
	lacks(t, first.end(), "both")
	second.sh("rm one")
	lacks(t, second.end(), "both")
	wantLines(t, shOnHost(l, "ls; git log --format=%s; cat private").OK(), "private", "two", "two", "one", "First", "hidden-value")
}

func TestNothingLandsInAWorkspaceThatWasMoved(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		shOnHost(l, "paddock up; cd; mv project project.old; git clone -q project.old project").OK()
		r := l.Paddock("exec", "--", "touch", "x")
		if r.Status != 0 {
			wantRefusal(t, r, "moved")
			shOnHost(l, "paddock down; paddock exec -- touch x").OK()
		}
		if !l.Exists("x") || l.Exists("~/project.old/x") {
			t.Errorf("x is not in the new workspace alone: %v", r)
		}
	})
}

func TestWritableShareInTheWorkspaceIsDirect(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace, lab.HostKernel)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("db/rows", "one\n")
	run := startLiveRun(t, l, "--share", "db:rw", "--review")
	wantLines(t, run.sh("echo two >>db/rows; touch db/.envrc held; stat -c %i db/rows"), shOnHost(l, "stat -c %i db/rows").OK())
	wantLines(t, shOnHost(l, "ls; ls -A db; cat db/rows").OK(), "db", ".envrc", "rows", "one", "two")
	run.end()
	wantLines(t, shOnHost(l, "paddock sync >&2; paddock run -- cat db/rows; ls").OK(), "one", "two", "db", "held")
}

func TestWorkBesideTheWorkspaceIsNotDropped(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace)
	t.Parallel()
	l := lab.New(t)
	l.InitGit()
	r := shInside(l, ".", "git worktree add -q ../beside; echo work >../beside/work")
	r.OK()
	mentions(t, r.Stderr, l.Path("~/beside")+" lies beside the workspace")
	wantRefusal(t, l.Paddock("destroy"), "beside", "--force")
	wantLines(t, shInside(l, ".", "git -C ../beside status --short").OK(), "?? work")
	shOnHost(l, "test ! -e ~/beside; git status; paddock destroy --force").OK()
}
