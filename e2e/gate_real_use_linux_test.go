package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/modelapi"
)

// besideAnEditor runs work while the user saves notes.txt again and again, by rename as editors do.
// Each save adds a line to what is on the disk, so one that is lost or taken back leaves a gap.
func besideAnEditor(t *testing.T, l *lab.Lab, work func()) {
	t.Helper()
	l.WriteFile("notes.txt", "")
	stop := repeatOnHost(t, l, "{ cat notes.txt; echo $n; } >.notes.txt.tmp; mv .notes.txt.tmp notes.txt; sleep 0.03")
	work()
	saves := stop()
	check := "seq " + saves + " | cmp - notes.txt; find . -name '*.paddock-*' -o -name .notes.txt.tmp"
	wantLines(t, shOnHost(l, check).OK(), "")
	wantLines(t, shInside(l, ".", check).OK(), "")
}

func TestRealClaudeCodeBesideAnEditor(t *testing.T) {
	lab.Gate(t, lab.HostPrograms)
	lab.Slow(t)
	t.Parallel()
	lab.Need(t, "claude")
	l := largeProject(t)
	claude := agentCLIs()[0]
	api := claude.setUp(l, `git switch -qc feature; cat node_modules/left/index.js >>file; mkdir -p .claude; echo '{}' >.claude/settings.json
		git add file; git commit -qm feature; echo committed`)
	besideAnEditor(t, l, func() {
		r := claude.run(l)
		mentions(t, r.OK(), modelapi.Closing)
		mentions(t, r.Stderr, "1 file changed", "paddock restore .claude/settings.json")
	})
	_, results := conversation(t, api)
	mentions(t, results, "committed")
	wantLines(t, shOnHost(l, "git branch --show-current; git status --short; cat file").OK(), "feature", "?? notes.txt", "first", "left")
}

func TestRealNpmInstallWithHusky(t *testing.T) {
	lab.Gate(t, lab.HostPrograms)
	t.Parallel()
	lab.Need(t, "npm", "husky")
	program, err := exec.LookPath("husky")
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		t.Fatal(err)
	}
	l := lab.New(t)
	shOnHost(l, `tar czf husky.tgz -C "$1" husky`, filepath.Dir(filepath.Dir(program))).OK()
	l.WriteFile("package.json", `{"name": "app", "scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky.tgz"}}`)
	l.WriteFile(".husky/pre-commit", "touch ~/hooked\n")
	l.WriteFile(".gitignore", "node_modules\n")
	l.InitGit()
	besideAnEditor(t, l, func() {
		shInside(l, ".", "npm install --offline --no-audit --no-fund; git add package-lock.json; git commit -qm lock; rm ~/hooked").OK()
	})
	// The hook lasts inside, and the user's git knows nothing of it.
	shInside(l, ".", "git commit -q --allow-empty -m again; test -e ~/hooked").OK()
	wantLines(t, shOnHost(l, `test -x node_modules/.bin/husky; not git config core.hooksPath
		git commit -q --allow-empty -m mine; test ! -e ~/hooked; git status --short; git log --format=%s`).OK(),
		"?? notes.txt", "mine", "again", "lock", "First")
}

func TestRealGoBuild(t *testing.T) {
	lab.Gate(t, lab.HostPrograms)
	t.Parallel()
	lab.Slow(t)
	lab.Need(t, "go")
	l := lab.New(t)
	l.WriteFile("go.mod", "module app\n")
	l.WriteFile("main.go", "package main\n\nfunc main() { println(`built`) }\n")
	l.WriteFile(".gitignore", "build\n")
	l.InitGit()
	besideAnEditor(t, l, func() { shInside(l, ".", "go build -o build/app .").OK() })
	wantLines(t, shOnHost(l, "build/app 2>&1").OK(), "built")
}

// devServer serves what it last read, and reads again only when it is told of a change.
const devServer = `
const fs = require("fs"), read = () => fs.readFileSync("src/page.html")
let page = read()
fs.watch("src", () => { try { page = read() } catch {} })
require("http").createServer((_, response) => response.end(page)).listen(3000, "127.0.0.1", () => console.log("listening"))`

func TestRealDevServerReloads(t *testing.T) {
	lab.Gate(t, lab.HostPrograms)
	t.Parallel()
	lab.Need(t, "node", "curl")
	l := lab.New(t)
	l.WriteFile("server.js", devServer)
	l.WriteFile("src/page.html", "first")
	besideAnEditor(t, l, func() {
		run := startLiveRun(t, l)
		run.sh("node server.js >/tmp/log 2>&1 & await 'grep -q listening /tmp/log'")
		for _, page := range []string{"second", "third"} {
			shOnHost(l, `echo "$1" >src/.new; mv src/.new src/page.html`, page).OK()
			run.sh("await 'curl -s http://127.0.0.1:3000 | grep -q " + page + "'")
		}
		run.end()
	})
}

func TestRealMoveAndRemovalOfDirectories(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		shOnHost(l, "mkdir -p src/deep; echo a >src/a; echo b >src/deep/b; git add src; git commit -qm src; echo key >src/deep/id_rsa").OK()
		besideAnEditor(t, l, func() {
			shInside(l, ".", "git mv src lib; git commit -qm moved; rm -rf node_modules; test ! -e node_modules").OK()
		})
		wantLines(t, shOnHost(l, "git diff --stat HEAD; git ls-files lib src; cat lib/deep/b; find . -name id_rsa | xargs cat").OK(),
			"lib/a", "lib/deep/b", "b", "key")
		// With no overlay the sandbox has removed only its own.
		lent := t.Name() == "TestRealMoveAndRemovalOfDirectories/with_overlayfs"
		if l.Exists("node_modules") == lent {
			t.Errorf("node_modules is there: %v", lent)
		}
	})
}

func TestRealRebaseOfFiftyCommits(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := largeProject(t)
	shOnHost(l, `mkdir .vscode; git switch -qc topic
		for n in $(seq 50); do echo $n >>file; echo $n | tee f$n >.vscode/settings.json; git add -A; git commit -qm $n; done
		git switch -q main; touch base; git add base; git commit -qm base`).OK()
	besideAnEditor(t, l, func() {
		r := shInside(l, ".", "git rebase -q main topic")
		r.OK()
		wantLines(t, withoutFirstNotices(r.Stderr), "")
	})
	wantLines(t, shOnHost(l, `git fsck --no-dangling; git status --short --branch; git rev-list --count HEAD; cat .vscode/settings.json
		test -e base -a ! -e .git/rebase-merge`).OK(), "## topic", "?? notes.txt", "52", "50")
}
