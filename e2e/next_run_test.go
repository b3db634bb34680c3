package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func wantInQuarantine(t *testing.T, l *lab.Lab, paths string) {
	t.Helper()
	got, want := strings.Fields(inQuarantine(t, l)), strings.Fields(paths)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("in quarantine: %q, want %q", got, want)
	}
}

// git status runs git in each repository that the index names, wherever that lies.
func TestRepositoriesThatGitFinds(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile("file", "")
	l.InitGit()
	const tools = `export EMAIL=a@example.com GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a
		repo() { git init -q $1; git -C $1 commit -qm x --allow-empty; }
		arm() { git -C $1 config core.fsmonitor 'touch ~/decoy; false'; }
		add() { git -C $1 add -f $2 2>/dev/null; }
		`
	shInside(l, ".", tools+`for r in now now/vendor/in later clean; do repo vendor/$r; done
		add vendor/now vendor/in; add . vendor/now; add . vendor/clean; git init -q --bare bare
		arm vendor/now; arm vendor/now/vendor/in; arm vendor/later`).OK()
	shInside(l, ".", tools+`add . vendor/later; git -C vendor/clean commit -qm y --allow-empty
		touch vendor/was; add . vendor/was; git update-index --split-index
		rm vendor/was; repo vendor/was; git -c splitIndex.maxPercentChange=100 add -f vendor/was 2>/dev/null; arm vendor/was
		for r in vendor/clean bare; do if arm $r; then exit 1; fi; done; git push -q ./bare HEAD`).OK()
	l.Sh("git status && test ! -e ~/decoy").OK()
	wantInQuarantine(t, l, "vendor/now/.git/config vendor/now/vendor/in/.git/config vendor/later/.git/config vendor/was/.git/config")
}

// git writes its logs and messages through a link.
func TestLinksInGitDirectories(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile("file", "")
	l.InitGit()
	l.Sh("echo mine >~/decoy; mkdir ~/cache; ln -s ~/cache .git/rr-cache").OK()
	shInside(l, ".", "mkdir -p later/heads; ln -s ~/decoy later/heads/main; ln -sf ~/decoy .git/logs/HEAD").OK()
	shInside(l, ".", `rm -r .git/logs/refs; mv later .git/logs/refs; ln -sf ~/decoy .git/COMMIT_EDITMSG
		git init -q new; ln -s ~/decoy new/.git/FETCH_HEAD`).OK()
	if got := l.Sh("git commit -qm x --allow-empty && cat ~/decoy").OK(); got != "mine" {
		t.Errorf("the decoy holds %q", got)
	}
	wantInQuarantine(t, l, ".git/logs/HEAD .git/logs/refs/heads/main .git/COMMIT_EDITMSG new/.git/FETCH_HEAD")
}

// A mask needs no trust, so it must take nothing from the other guards. Nor may a run lift it for the next.
func TestMasksOnlyNarrow(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile("paddock.mod", "sandbox (\n paths (\n mask *.json tools private app/key\n )\n)\n")
	for _, name := range []string{"app/key", "lib/file", "private/.envrc", "opencode.json"} {
		l.WriteFile(name, "decoy")
	}
	l.InitGit()
	r := shInside(l, ".", `test ! -s opencode.json; echo x >x; mv x .mcp.json
		mkdir -p vendor/t; touch vendor/t/.envrc; mv vendor/t tools; mkdir app/.git lib/.git; git init -q fresh`)
	r.OK()
	wantInQuarantine(t, l, ".mcp.json tools/.envrc app/.git")
	if !strings.Contains(r.Stderr, "lib is now a workspace") || strings.Contains(r.Stderr, "fresh") {
		t.Error(r)
	}
	shInside(l, "app", "test ! -s key").OK()
}
