package workspace

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
)

func TestGuards(t *testing.T) {
	t.Parallel()
	const secret = "repo .; echo secret >.env; "
	for name, c := range map[string]struct{ script, dir, protected, masked, free, notice string }{
		"patterns": {
			script: `mkdir -p .claude .vscode .aws a/b/c/d a/.codex node_modules/x
				touch paddock.mod .claude/settings.json .claude/notes a/.codex/hooks.json .env .env.local .env.example a/b/c/.npmrc a/b/c/d/.env node_modules/x/.env`,
			protected: "paddock.mod .claude/settings.json a/.codex/hooks.json .vscode",
			masked:    ".env .env.local .aws a/b/c/.npmrc",
			free:      ".env.example .claude/notes a/b/c/d/.env node_modules/x/.env .envrc",
		},
		"virtualenv": {script: "mkdir -p .env a/.env .aws; touch .env/pyvenv.cfg .aws/pyvenv.cfg", free: ".env", masked: "a/.env .aws"},
		"links": {
			script: `repo .; mkdir s conf; touch s/hook s/other conf/settings.json key; ln -s ../../s/hook .git/hooks/pre-push
				ln -s conf .claude; ln -s hop .env; ln -s key hop; ln -s .envrc .envrc; ln -s . loop`,
			protected: "s/hook .claude conf/settings.json .env hop .envrc", masked: "key", free: "s/other loop",
		},
		"link to the root": {script: "ln -s . .env; touch a", protected: ".env", free: "a", notice: "whole workspace"},
		"hard link":        {script: "touch .env; ln .env copy", masked: ".env", notice: "hard link"},
		"fifo":             {script: "repo .; mkfifo .env f; rm -f .git/index; mkfifo .git/index; git config include.path ../f", masked: ".env", protected: "f"},
		"config": {
			script: `repo .; mkdir -p .husky/_ mine; printf '[include]path=two' >one; printf '[core]hooksPath=.husky/_' >two
				git config includeIf.onbranch:other.path ../one; git config --global core.hooksPath mine`,
			protected: ".git/config .git/hooks one two .husky/pre-commit mine", free: ".git/index .git/refs",
		},
		"hooks at the top": {script: "repo .; git config core.hooksPath .; touch pre-commit a", protected: "pre-commit", free: "a .git/index"},
		"dotfiles":         {script: "touch gitconfig; ln -s p/gitconfig ../.gitconfig", protected: "gitconfig"},
		"nested": {
			script:    "repo .; repo a/b; repo ../o; git submodule -q add ../o d/e/f/g/hooks; rm .git/modules/d/e/f/g/hooks/HEAD; touch .git/modules/d/config",
			protected: "a/b/.git/config a/b/.git/hooks d/e/f/g/hooks/.git .git/modules/d/e/f/g/hooks/config .git/modules/d/e/f/g/hooks/hooks",
			free:      ".git/modules/d/e/f/g/hooks/index",
		},
		"worktree": {
			script: "repo .; git worktree add -q ../w; git worktree add -q ../x; touch .git/worktrees/w/config.worktree", dir: "../w",
			protected: "../w/.git .git/config .git/hooks .git/worktrees/w/commondir .git/worktrees/w/gitdir .git/worktrees/w/config.worktree .git/worktrees/x",
			free:      ".git/worktrees/w/index .git/objects",
		},
		"worktrees in a bare repository": {
			script: "repo ../o; git clone -q --bare ../o b.git; cd b.git; git worktree add -q w; git worktree add -q x", dir: "b.git/w",
			masked: "b.git/x", free: "b.git/w/file", protected: "b.git/config b.git/w/.git",
		},
		"planted .git above hooks": {
			script: "repo .; mkdir -p a/h; git config core.hooksPath a/h; mkdir a/.git", dir: "a", protected: "a/h",
		},
		"planted .git in .claude": {script: "repo .claude; touch .claude/settings.json", dir: ".claude", protected: ".claude/settings.json"},
		"tracked":                 {script: secret + "git add .env", protected: ".env"},
		"tracked, version 4":      {script: secret + "mkdir .a; touch .a/x .a/xy; git add .; git update-index --index-version 4", protected: ".env"},
		"tracked, split":          {script: secret + "git add .; git update-index --split-index", protected: ".env"},
		"tracked, sha256":         {script: "repo . --object-format=sha256; echo a >.env; git add .", protected: ".env"},
		"tracked directory": {
			script:    "repo .; mkdir .aws; echo a >.aws/task.json; git add .; echo b >.aws/credentials",
			protected: ".aws/task.json", masked: ".aws/credentials",
		},
		"staged while masked": {script: "repo .; touch .env; git add .env; echo secret >.env", masked: ".env", notice: "differs"},
		"borrowed objects": {
			script: "repo ../o; echo a >../o/.env; git -C ../o add .; git -C ../o commit -qm a; git clone -qs ../o .; echo b >.env",
			masked: ".env", notice: "do not commit",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.sh(c.script)
			const snapshot = "ls -lRA ~"
			before := w.sh(snapshot)
			plan := w.plan(c.dir)
			w.want(plan, layout.Protect, c.protected)
			w.want(plan, layout.Mask, c.masked)
			w.want(plan, "", c.free)
			w.wantNotice(plan, c.notice)
			if w.sh(snapshot) != before {
				t.Error("planning left a trace")
			}
		})
	}
}

func TestStagedContentStandsInForEdits(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("repo .; echo KEY= >.env; git add .; git commit -qm env; git gc -q")
	w.want(w.plan("."), layout.Protect, ".env")
	w.sh("echo KEY=secret >.env")
	plan := w.plan(".")
	w.want(plan, layout.Mask, ".env")
	if got := fileAt(plan, w.host.Home+"/p/.env"); got != "KEY=\n" {
		t.Errorf("the sandbox sees %q", got)
	}
}

func TestFloodHidesNothingThatWasGuarded(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("mkdir -p z/z; touch z/z/.env.local")
	w.wantNotice(w.plan("."), "")
	w.sh(fmt.Sprintf("seq %d | xargs mkdir; touch x; for i in $(seq %d); do ln x .env.$i; done", maxScanDirs, maxNotices))
	for range 2 {
		plan := w.plan(".")
		w.want(plan, layout.Mask, "z/z/.env.local")
		w.wantNotice(plan, "reached its limit")
	}
}

func TestClosedDirectoryIsMasked(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("mkdir a b c; touch a/.env b/.env c/.env; chmod 000 a; chmod 400 b; chmod 100 c")
	defer w.sh("chmod 700 a b c")
	w.want(w.plan("."), layout.Mask, "a/.env b/.env c/.env")
}

func TestTooManyGuardsFailTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(fmt.Sprintf("seq -f .env.%%g %d | xargs touch", maxCovers+1))
	if _, _, err := w.find(".").plan(t.Context(), w.host, w.state); err == nil || !strings.Contains(err.Error(), "need a guard") {
		t.Errorf("got %v", err)
	}
}

func TestFewestKeepsEveryGuard(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		covers := map[string]layout.Guard{}
		for range 6 {
			path := fmt.Sprintf("%d/%d/%d", rng.IntN(2), rng.IntN(2), rng.IntN(2))[:1+2*rng.IntN(3)]
			covers[path] = []layout.Guard{layout.Pin, layout.Protect, layout.Mask}[rng.IntN(3)]
		}
		kept := fewest(covers)
		for path, guard := range covers {
			if !slices.ContainsFunc(kept, func(c layout.Cover) bool {
				return guard == layout.Pin && host.Within(path, c.Path) ||
					c.Guard != layout.Pin && host.Within(c.Path, path) && strength(c.Guard) >= strength(guard)
			}) {
				t.Fatalf("%v loses %s of %v", kept, path, covers)
			}
		}
	}
}

func TestSettingsThatComeAlong(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(`repo .; echo '*.swp' >~/ignore; cat >~/.gitconfig <<-'END'
		[user]
		name = "Zoë \"Z\""
		email = home@example.com
		signingKey = secret
		[includeIf "gitdir:~/p/"]
		path = work
		[include]
		path = p/planted
		[core]
		excludesFile = ~/ignore
		[credential]
		helper = secret
		[http]
		extraHeader = secret
		[url "https://secret@example.com/"]
		insteadOf = https://example.com/
		[url "https://mirror.example.com/"]
		insteadOf = git@example.com:
		[alias]
		st = status
		deploy = !echo secret
	END
	echo secret >~/key; git config -f planted core.excludesFile ~/key`)
	for _, email := range []string{"work@example.com", "changed@example.com"} {
		w.sh("git config -f ~/work user.email " + email)
		for _, path := range []string{os.Getenv("PATH"), "/no/git/when/cached"} {
			cached := *w
			cached.host.Environ = append(slices.Clone(w.host.Environ), "PATH="+path)
			plan := cached.plan(".")
			config := fileAt(plan, insideConfig)
			for key, want := range map[string]string{
				"user.name": `Zoë "Z"`, "user.email": email, "alias.st": "status", "url.https://mirror.example.com/.insteadof": "git@example.com:",
			} {
				if got := lastValue(parseConfig(config), key); got != want {
					t.Errorf("%s is %q, want %q", key, got, want)
				}
			}
			if ignore := fileAt(plan, insideIgnore); strings.Contains(config, "secret") || ignore != "*.swp\n" {
				t.Errorf("inside are %q and %q", config, ignore)
			}
		}
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, c := range []struct {
		name        string
		dirs, files int
	}{{"small", 5, 10}, {"300000 files", 3000, 100}, {"many directories", 3000, 1}} {
		b.Run(c.name, func(b *testing.B) {
			w := newWorld(b)
			w.sh("repo .; git config --global user.name a; touch .env; ln -s . loop")
			for i := range c.dirs {
				dir := filepath.Join(w.host.Home, "p", fmt.Sprint(i%50), fmt.Sprint(i))
				err := os.MkdirAll(dir, 0o700)
				for j := 0; j < c.files && err == nil; j++ {
					err = os.WriteFile(fmt.Sprintf("%s/file-%d.go", dir, j), nil, 0o600)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
			for b.Loop() {
				w.plan(".")
			}
		})
	}
}
