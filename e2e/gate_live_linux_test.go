package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestChangesCrossWhileTheCommandRuns(t *testing.T) {
	lab.Gate(t)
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
	lab.Gate(t)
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

// whileFrozen starts a run, and has it do a script while its gate is stopped. thaw lets both go on.
// A frozen paddock carries nothing, so the script waits by stopping a process, which the lab sees unless it is in a machine.
func whileFrozen(l *lab.Lab, script string) (run *lab.Cmd, thaw func()) {
	const pause = `; bash -c "exec -a %s sh -c 'kill -STOP \$\$'"; `
	stopped := func(name string) (pid int) {
		l.Eventually("the script to stop "+name, func() bool {
			for _, pid = range processesNamed(l, name) {
				if lab.State(pid) == "T" {
					return true
				}
			}
			return false
		})
		return pid
	}
	resume := func(pid int) { l.AsUser(func() error { return syscall.Kill(pid, syscall.SIGCONT) }) }
	run = startScript(l, "echo ready"+fmt.Sprintf(pause, "before")+script+fmt.Sprintf(pause, "after"))
	before := stopped("before")
	freeze(l, run)
	resume(before)
	after := stopped("after")
	return run, func() {
		resume(after)
		run.Signal(syscall.SIGCONT)
	}
}

func TestConflictKeepsBothVersions(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	shOnHost(l, "echo first | tee both edited removed").OK()
	const theirs, mine = "echo theirs | tee both removed; rm edited", "echo mine | tee both edited; rm removed"
	var r lab.Result
	if lab.WallHas(lab.HostKernel) {
		run, thaw := whileFrozen(l, theirs)
		shOnHost(l, mine).OK()
		thaw()
		r = run.Wait()
	} else {
		// A review keeps the two sides apart as well.
		shInside(l, ".", theirs, "--review").OK()
		r = shOnHost(l, mine+"; paddock sync >&2")
	}
	r.OK()
	mentions(t, r.Stderr, "both you and the sandbox changed both", "edited is kept", "removed is kept")
	const show = "cat both both.paddock-sync-* edited removed"
	wantLines(t, shOnHost(l, show).OK(), "mine", "theirs", "mine", "theirs")
	wantLines(t, shInside(l, ".", show).OK(), "mine", "theirs", "mine", "theirs")
}

func TestNextCommandLandsWhatAKillLeft(t *testing.T) {
	lab.Gate(t, lab.OutlastsKill)
	t.Parallel()
	for _, next := range []string{"run -- true", "diff", "destroy"} {
		t.Run(next, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.InitGit()
			run, _ := whileFrozen(l, "echo work >work; git add work; git commit -qm work; echo planted >.envrc")
			run.Signal(syscall.SIGKILL)
			run.Wait()
			awaitKilled(l)
			wantLines(t, shOnHost(l, "ls -A").OK(), ".git")
			r := l.Sh("paddock " + next)
			r.OK()
			// The second is said where the work was in a pod or a volume.
			if !strings.Contains(r.Stderr, "did not end cleanly") && !strings.Contains(r.Stderr, "brought back from where") {
				t.Errorf("paddock does not say that it has landed anything: %s", r.Stderr)
			}
			mentions(t, r.Stderr, ".envrc")
			wantLines(t, shOnHost(l, "ls -A; git status --short; git log --format=%s").OK(), ".git", "work", "work", "First")
		})
	}
}

// mountProjectDisk gives the empty project a file system of its own, which only the user's commands see.
func mountProjectDisk(l *lab.Lab, size string) {
	l.AsUser(func() error {
		return syscall.Mount("tmpfs", l.Project, "tmpfs", 0, fmt.Sprintf("size=%s,mode=755,uid=%d,gid=%d", size, l.UID, l.GID))
	})
}

func TestWorkThatAFullDiskRefusedLandsLater(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	mountProjectDisk(l, "1m")
	shOnHost(l, "echo mine >work; head -c 900K /dev/zero >filler").OK()
	mentions(t, shInside(l, ".", "head -c 500K /dev/zero >work").Stderr, "no space left", "not everything has landed")
	wantLines(t, shOnHost(l, "ls -A; cat work; rm filler").OK(), "filler", "work", "mine")
	wantLines(t, shOnHost(l, "paddock run -- true; ls -A; wc -c <work").OK(), "work", "512000")
}

func TestOverlappingRunsShareTheirWork(t *testing.T) {
	lab.Gate(t)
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
	lab.Gate(t)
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
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("db/rows", "one\n")
	run := startLiveRun(t, l, "--share", "db:rw", "--review")
	inode := run.sh("echo two >>db/rows; touch db/.envrc held; stat -c %i db/rows")
	if lab.WallHas(lab.SharedSockets) {
		wantLines(t, inode, shOnHost(l, "stat -c %i db/rows").OK())
	} else {
		awaitOnHost(l, "grep two db/rows && test -e db/.envrc")
	}
	wantLines(t, shOnHost(l, "ls; ls -A db; cat db/rows").OK(), "db", ".envrc", "rows", "one", "two")
	run.end()
	wantLines(t, shOnHost(l, "paddock sync >&2; paddock run -- cat db/rows; ls").OK(), "one", "two", "db", "held")
}

func TestWorkBesideTheWorkspaceIsNotDropped(t *testing.T) {
	lab.Gate(t)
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
