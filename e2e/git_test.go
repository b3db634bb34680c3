package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestStartsAnywhereInAProject(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile("sub/dir/file", "")
	l.InitGit()
	const odd = `~/a b,c:d é\e`
	l.Mkdir("~/plain")
	l.Sh(`git worktree add -q ~/linked; git clone -q . "$1"; git -c protocol.file.allow=always submodule -q add ~/linked module`, l.Path(odd)).OK()
	for dir, top := range map[string]string{"sub/dir": ".", "~/linked/sub": "~/linked", odd: odd, "module": "module"} {
		r := shInside(l, dir, "touch new; git add new; git commit -qm new; pwd; git rev-parse --show-toplevel")
		if r.OK() != l.Path(dir)+"\n"+l.Path(top) || r.Stderr != "" {
			t.Errorf("in %s: %v", dir, r)
		}
	}
	shInside(l, "~/plain", "touch new").OK()
	if !l.Exists("~/plain/new") {
		t.Error("a plain directory is not writable")
	}
	if r := shInside(l, "~/", "true"); r.Status != 125 || !strings.Contains(r.Stderr, "home directory") {
		t.Errorf("in the home: %v", r)
	}
}

func TestEverydayGit(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "git")
	for name, dir := range map[string]string{"main worktree": ".", "linked worktree": "~/linked"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			server := l.GitServer("shop.git")
			l.Serve("git.example.com", server)
			l.WriteFile("file", "first\n")
			l.InitGit()
			l.Sh(`set -e; git remote add origin https://git.example.com/shop.git; git push -qu origin main
				git switch -qc topic; git commit -qm theirs --allow-empty; git push -q origin topic; git switch -q main; git branch -qD topic
				git update-ref refs/remotes/origin/topic main
				git worktree add -q ~/linked; git worktree add -q ~/other; touch ~/other/staged; git -C ~/other add staged
				git config commit.gpgSign true; git config --global credential.helper store`).OK()

			r := shInside(l, dir, `git switch -q topic; git pull -q; test "$(git log -1 --format=%s)" = theirs
				git switch -qc mine main; echo more >>file; git stash -q; git stash pop -q; git add file; git commit -qm mine
				git fetch -q; git rebase -q origin/topic; git push -q
				git gc -q --prune=now`, "--allow", "git.example.com")
			r.OK()
			if !strings.Contains(r.Stderr, unsignedNotice) || strings.Count(r.Stderr, "paddock: ") != 1 {
				t.Error(r)
			}
			shInside(l, dir, `git switch -qc second; git push -qu origin second; git worktree prune
				touch "$(git rev-parse --git-path hooks)/pre-commit"; git config core.fsmonitor x; not git config --get-all credential.helper store`,
				"--allow", "git.example.com").OK()

			if got := strings.Fields(server.Git("shop.git", "log", "-2", "--format=%s", "mine", "second")); strings.Join(got, " ") != "mine theirs" {
				t.Errorf("the server has %q", got)
			}
			if got := l.Sh("cd ~/other; git fsck --no-dangling && git status --short").OK(); got != "A  staged" {
				t.Errorf("the other worktree's status is %q", got)
			}
			wantLines(t, shOnHost(l, "test ! -e .git/hooks/pre-commit; not git config core.fsmonitor; git config branch.second.remote").OK(), "origin")
		})
	}
}

func TestGitSettingsInside(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.InitGit()
	l.WriteFile("~/.config/git/ignore", "*.swp\n")
	l.WriteFile("a.swp", "")
	l.Sh(`git config -f ~/work user.email work@example.com; git config --global "includeIf.gitdir:$PWD/.path" work`).OK()
	global := l.ReadFile("~/.gitconfig")
	shInside(l, ".", "git config --global user.name Agent").OK()
	if got := shInside(l, ".", "git status --short; git commit -qm x --allow-empty; git log -1 --format='%an %ae'").OK(); got != "Agent work@example.com" {
		t.Errorf("got %q", got)
	}
	if l.ReadFile("~/.gitconfig") != global {
		t.Error("the user's own config changed")
	}
}

func TestRunLeavesNoTrace(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile(".npmrc", "tracked")
	l.WriteFile(".vscode/settings.json", "{}")
	l.InitGit()
	l.WriteFile(".env", "hidden")
	const status = "git --no-optional-locks status --short --ignored; find . | sort"
	before := l.Sh(status).OK()
	check := func(when, got string) {
		t.Helper()
		if got != before {
			t.Errorf("%s:\n%s\nwant:\n%s", when, got, before)
		}
	}
	shInside(l, ".", "git status").OK()
	check("after a run", l.Sh(status).OK())
	run := l.Command("paddock", "run", "--", "sh", "-c", "echo ready; exec sleep 600").Start()
	run.WaitFor("ready")
	check("during a run", l.Sh(status).OK())
	run.Signal(syscall.SIGKILL)
	run.Wait()
	check("after a kill", l.Sh(status).OK())
}
