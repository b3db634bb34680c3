package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// awaitScript defines await, which waits for a command to succeed, and gone, which waits for a path to vanish.
const awaitScript = `await() { until eval "$1" 2>/dev/null; do sleep 0.01; done; }; gone() { await "! test -e $1 -o -L $1"; }
`

func inQuarantine(t *testing.T, l *lab.Lab) string {
	t.Helper()
	var items []struct{ Path string }
	if err := json.Unmarshal([]byte(l.Paddock("restore", "--json").OK()), &items); err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, item := range items {
		paths = append(paths, strings.TrimPrefix(item.Path, l.Project+"/"))
	}
	return strings.Join(paths, " ")
}

func startScript(l *lab.Lab, script string, flags ...string) *lab.Cmd {
	run := l.Command("paddock", append(append([]string{"run"}, flags...), "--", "sh", "-ec", awaitScript+script)...).Start()
	run.WaitFor("ready")
	return run
}

func TestPlantsGoToQuarantine(t *testing.T) {
	lab.Core(t, lab.LiveWorkspace)
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile("src/settings.json", "{}")
	l.InitGit()
	l.Sh("rm -r .git/hooks").OK()
	covered, reports := "", []string{"paddock restore .envrc"}
	if lab.WallHas(lab.LiveCovers) {
		covered = `mkdir .vscode; await '! touch .vscode/probe'; echo secret >.env.local; await '! test -s .env.local'`
		reports = append(reports, ".vscode appeared", "--expose .env.local")
	} else {
		l.Mkdir(".vscode")
	}
	// On the vm wall ln can fail when its link is taken away at once.
	r := shInside(l, ".", awaitScript+`echo /tmp >.git/commondir; gone .git/commondir
		mkdir h; touch h/pre-commit; mv h .git/hooks; gone .git/hooks
		echo one >.envrc; gone .envrc; echo two >.envrc; gone .envrc
		ln -s src .claude || true; gone .claude; mkdir .claude; ln -s ../src/settings.json .claude/settings.json || true; gone .claude/settings.json
		mkdir -p node_modules/x/y; touch node_modules/x/y/paddock.mod; chmod 500 node_modules/x/y; mv node_modules/x x; gone x/y/paddock.mod
		`+covered+`
		mkdir .env; touch ordinary .env/pyvenv.cfg
		mkdir node_modules/z; touch node_modules/z/.envrc; chmod 300 node_modules/z; mv node_modules/z z`)
	r.OK()
	l.Sh("chmod 700 z x/y").OK()
	const want = ".git/commondir .git/hooks .envrc .envrc .claude .claude/settings.json x/y/paddock.mod z/.envrc"
	if got := inQuarantine(t, l); got != want {
		t.Errorf("in quarantine: %s\n%v", got, r)
	}
	for _, part := range reports {
		if !strings.Contains(r.Stderr, part) {
			t.Errorf("no %q in %v", part, r)
		}
	}
	l.Sh(`set -e; test -f ordinary -a -f src/settings.json -a -d .vscode; paddock restore .envrc; grep two .envrc
		if paddock restore .envrc || paddock restore ordinary; then exit 1; fi; grep two .envrc; touch .mcp.json`).OK()
	if r := shInside(l, ".", "cat .envrc .mcp.json"); r.OK() != "two" || r.Stderr != "" {
		t.Errorf("the user's own files: %v", r)
	}
}

func TestHostChangesDuringARun(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace, lab.LiveCovers)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(".envrc", "old")
	l.WriteFile(".env", "hidden")
	run := startScript(l, `echo mine >.mcp.json; gone .mcp.json; echo ready; await 'test -e go'
		await '! touch -c .envrc'; await '! touch -c .mcp.json'; await '! test -s .env'; cat .envrc .mcp.json`)
	l.Sh("mv .envrc .envrc~; echo new >.envrc; rm .env; echo hidden >.env; paddock restore .mcp.json; paddock run -- true; touch go").OK()
	if r := run.Wait(); r.OK() != "ready\nnew\nmine" || inQuarantine(t, l) != "" {
		t.Error(r)
	}
}

func TestSweepAfterACrash(t *testing.T) {
	lab.Case(t, lab.LiveWorkspace)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(".mcp.json", "{}")
	run := startScript(l, "echo ready; await 'test -e go'; touch .envrc; echo planted; exec sleep 600")
	run.Signal(syscall.SIGSTOP)
	l.Eventually("the supervisor has stopped", func() bool { return lab.State(run.Process.Pid) == "T" })
	l.WriteFile("go", "")
	l.Eventually("the plant", func() bool { return l.Exists(".envrc") })
	run.Signal(syscall.SIGKILL)
	run.Wait()
	if r := shInside(l, ".", "ls -A"); r.OK() != ".mcp.json\ngo" || !strings.Contains(r.Stderr, "paddock restore .envrc") {
		t.Error(r)
	}
}

func TestRepositoriesMadeInside(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile(".envrc", "mine")
	l.Sh("git init -q a/b/c/d/mine; touch a/b/c/d/mine/.git/hooks/pre-push; git config --global user.name a; git config --global user.email a@b").OK()
	shInside(l, "a/b/c/d", "git init -q new; touch new/.git/hooks/pre-push").OK()
	l.Sh("cd a/b/c/d; test -e mine/.git/hooks/pre-push; paddock restore new/.git/hooks/pre-push").OK()
	shInside(l, ".", "cd a/b/c/d; touch new/.git/hooks/pre-commit").OK()
	l.Sh("paddock restore a/b/c/d/new/.git/hooks/pre-commit").OK()
	shInside(l, ".", "true").OK()
	r := shInside(l, ".", `git init -q; git add .envrc; git commit -qm x; git remote add origin https://example.com/x
		git worktree add -q tree; git clone -q . 1/2/3/4/5; git init -q --bare bare; git clone -q . clean
		git -c protocol.file.allow=always submodule -q add "$PWD/clean" module
		touch .git/hooks/pre-commit 1/2/3/4/5/.git/hooks/post-merge .git/modules/module/hooks/pre-push
		git -C bare config include.path x; git config core.pager x; mkdir out; echo 'gitdir: /tmp' >out/.git`)
	r.OK()
	got := " " + inQuarantine(t, l) + " "
	want := strings.Fields(".git/config .git/hooks/pre-commit 1/2/3/4/5/.git/hooks/post-merge .git/modules/module/hooks/pre-push bare/config out/.git")
	for _, path := range want {
		if !strings.Contains(got, " "+path+" ") || len(strings.Fields(got)) != len(want) {
			t.Fatalf("want %s in quarantine, and %d in all: %s", path, len(want), got)
		}
	}
	l.Sh(`set -e; for d in . tree module 1/2/3/4/5; do git -C $d status -s; done; git config remote.origin.url
		if git config core.pager; then exit 1; fi; paddock restore .git/config; git config core.pager`).OK()
}

func TestGuardFlags(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	for _, name := range []string{"deploy/run", "a/key.pem", "a/*.pem", "a/b/c/d/e/[x]", ".env", ".vscode/x"} {
		l.WriteFile(name, "text")
	}
	l.Sh("git init -q").OK()
	const not = `not() { if "$@" 2>/dev/null; then echo "worked: $*"; exit 1; fi; }; `
	shInside(l, "a", not+`not touch ../deploy/run; not test -s key.pem; not test -s b/c/d/e/?x?; echo more >>../.env; not git status; touch ok`,
		"--protect", "../deploy/", "--mask", "*.pem", "--mask", l.Path("a/b/c/d/e/[x]"), "--expose", "../.env", "--git", "hidden").OK()
	shInside(l, ".", not+"git config core.pager x; touch .git/hooks/pre-push deploy/run; test -s a/key.pem; not test -s .env", "--git", "open").OK()
	shInside(l, ".", not+"not touch new; not touch .git/new; not test -s .env; git config core.pager; git status", "--level", "strict").OK()
	if got := inQuarantine(t, l); got != "" {
		t.Errorf("in quarantine: %s", got)
	}
	for flags, want := range map[string]string{
		"--mask .":                        "holds the whole workspace",
		"--protect /etc/passwd":           "outside the workspace",
		"--mask [":                        "not a pattern",
		"--expose deploy":                 "no guard applies",
		"--expose .vscode/x":              "--expose .vscode",
		"--mask deploy --share deploy:/x": "overlaps",
	} {
		if r := shInside(l, ".", "true", strings.Fields(flags)...); r.Status != 125 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: %v", flags, r)
		}
	}
}

func TestQuarantineOnAnotherFileSystem(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	state := l.Sh("mktemp -d -p /dev/shm").OK()
	defer l.Sh(`rm -r "$1"`, state)
	l.Setenv("PADDOCK_HOME", state)
	shInside(l, ".", `mkdir d; echo text >d/file; ln -s /etc/passwd d/link; mv d .devcontainer; head -c 2000000 /dev/zero >.envrc`).OK()
	l.Sh(`set -e; test "$(ls -A | cut -c-26)" = .paddock-quarantine-.envrc; paddock restore .devcontainer; paddock restore .envrc
		grep text .devcontainer/file; test -L .devcontainer/link -a $(wc -c <.envrc) = 2000000 -a $(ls -A | wc -l) = 2`).OK()
}

func TestNestedKeepsWhatWasReplaced(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(".envrc", "old")
	l.WriteFile(".mcp.json", "same")
	run := startScript(l, "echo ready; await 'test -e go'", "--nested")
	l.Sh("echo new >x; mv x .envrc; touch go").OK()
	if r := run.Wait(); !strings.Contains(r.Stderr, ".envrc was replaced") || inQuarantine(t, l) != ".envrc" {
		t.Error(r)
	}
	l.Sh("grep new .envrc && rm .envrc && paddock restore .envrc && grep old .envrc").OK()
}
