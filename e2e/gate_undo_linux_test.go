package e2e

import (
	"os"
	"testing"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestUndoBringsBackIgnoredFiles(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		flags := shareScriptedClaude(l)
		shOnHost(l, "echo dev.db >>.git/info/exclude; echo rows >dev.db; echo key >id_rsa").OK()
		r := l.Sh(`paddock claude "$@" -- -p 'git clean -qfdx'`, flags...)
		r.OK()
		mentions(t, r.Stderr, "paddock undo")
		lacks(t, r.Stderr, "no files changed")
		mentions(t, l.Paddock("diff", "--stat").OK(), "dev.db")
		wantLines(t, shOnHost(l, "test ! -e dev.db; paddock undo --yes >/dev/null; cat dev.db id_rsa node_modules/left/index.js").OK(), "rows", "key", "left")
	})
}

func TestUndoAfterRunAndMCP(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		const undo = "test ! -e wip.txt; paddock undo --yes >/dev/null; cat wip.txt file"
		l.WriteFile("wip.txt", "mine\n")
		shInside(l, ".", "rm wip.txt").OK()
		wantLines(t, shOnHost(l, undo).OK(), "mine", "first")

		c := mcpConnect(t, l.Command("paddock", "mcp"))
		c.expect("run_command", mcpArgs{"command": "rm wip.txt"}, `\[exit status 0].*`)
		c.expect("write_file", mcpArgs{"path": "file", "content": "text"}, "wrote 4 bytes")
		wantLines(t, l.ReadFile("file"), "text")
		c.Close()
		c.server.Wait().OK()
		wantLines(t, shOnHost(l, undo).OK(), "mine", "first")
	})
}

func TestUndoAfterTheGoAPI(t *testing.T) {
	lab.Gate(t)
	lab.AsProgram(t, func(l *lab.Lab) {
		l.WriteFile("removed", "mine")
		l.WriteFile("written", "mine")
	}, func() {
		box := apiEnsure(t, paddock.Config{})
		apiSh(t, box, "rm removed")
		apiIs(t, "write", box.FS(t.Context(), ".").WriteFile("written", []byte("theirs"), 0o644), nil)
		project := os.DirFS(".")
		apiReads(t, project, "written", "theirs")
		apiClose(t, box)
		apiCLI(t, "undo", "--yes")
		apiReads(t, project, "removed", "mine")
		apiReads(t, project, "written", "mine")
	})
}

func TestUndoLeavesTheUsersWork(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		run := startLiveRun(t, l)
		run.sh("echo theirs | tee file new both; git branch theirs")
		awaitOnHost(l, "grep theirs file && test -s new -a -s both && git rev-parse --verify theirs")
		shOnHost(l, "await 'git switch -qc mine'; echo mine >work; await 'git add work'; await 'git commit -qm mine'; echo mine >>both").OK()
		run.end()
		lacks(t, l.Paddock("diff", "--stat").OK(), "work", "refs/heads/mine")
		r := l.Paddock("undo", "--yes")
		mentions(t, r.OK()+r.Stderr, "both")
		wantLines(t, shOnHost(l, "git branch; git log --format=%s; git status --short; cat file work both").OK(),
			"main", "* mine", "mine", "First", "?? both", "first", "mine", "theirs", "mine")
	})
}

func TestReviewHoldsARunsChanges(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("old", "mine\n")
	l.InitGit()
	const picture = "ls; git log --format=%s"
	r := shInside(l, ".", "mkdir src; echo a >src/a; echo b >b; rm old; git add -A; git commit -qm theirs", "--review")
	r.OK()
	mentions(t, r.Stderr, "paddock sync")
	wantLines(t, shOnHost(l, picture).OK(), "old", "First")
	mentions(t, l.Paddock("diff").OK(), "src/a", "+b", "-mine")

	l.Paddock("sync", "src").OK()
	wantLines(t, shOnHost(l, picture).OK(), "old", "src", "First")
	l.Paddock("undo", "--yes").OK()
	wantLines(t, shInside(l, ".", picture+"; echo c >c; git add c; git commit -qm second", "--review").OK(), "old", "src", "First")
	l.Paddock("sync").OK()
	wantLines(t, shOnHost(l, picture).OK(), "c", "old", "src", "second", "First")
}

func TestReviewHoldsTheChangesOfASandboxThatIsUp(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	l.Paddock("up", "--review").OK()
	l.WriteFile("mine", "")
	wantLines(t, shOnHost(l, "paddock exec -- sh -c 'ls; touch a b c .mcp.json'; ls -A").OK(), "mine", "mine")
	mentions(t, l.Paddock("diff", "--stat").OK(), "\na ", "\nb ")
	wantLines(t, shOnHost(l, "paddock sync a >&2; ls -A").OK(), "a", "mine")
	// A sync lands nothing that is protected.
	wantLines(t, shOnHost(l, "paddock sync >&2; ls -A").OK(), "a", "b", "c", "mine")
	wantInQuarantine(t, l, ".mcp.json")
	wantLines(t, shOnHost(l, "paddock exec -- sh -c 'touch d; rm a'; paddock undo --yes >&2; ls; paddock exec -- ls").OK(),
		"a", "b", "c", "mine", "a", "b", "c", "mine")
}
