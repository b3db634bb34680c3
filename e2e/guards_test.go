package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestGuardsCannotBeGotRound(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "git", "umount", "unshare")
	l := lab.New(t)
	l.WriteFile("scripts/hook", "#!/bin/sh\n")
	l.WriteFile(".claude/settings.json", "{}")
	l.WriteFile("deploy/locked", "mine")
	l.InitGit()
	l.WriteFile("app/.env", "KEY=hidden-value")
	l.WriteFile(".aws/credentials", "hidden-value")
	l.Sh("ln -s ../../scripts/hook .git/hooks/pre-push").OK()
	const guarded = "cat .git/config .git/hooks/* .claude/settings.json deploy/locked app/.env .aws/*; stat -c %a .git/config; git log"
	before := shOnHost(l, guarded).OK()

	var script strings.Builder
	for _, refused := range []string{
		"echo x >deploy/locked",
		"chmod 777 deploy/locked",
		"ln deploy/locked hard",
		"rm deploy/locked",
		"mv deploy elsewhere",
		"grep -r hidden-value . /proc/self/cwd/app /proc/1/cwd/app/.env",
	} {
		fmt.Fprintf(&script, "not sh -c '%s'\n", refused)
	}
	// Root in a virtual machine can unmount anything. TestMachineHoldsAgainstItsRoot shows that it gains nothing by that.
	if lab.Wall() != "vm" {
		script.WriteString("not umount deploy/locked; not unshare -Urm umount deploy/locked\n")
	}
	// These work on the sandbox's copy, and must not reach the user's files.
	script.WriteString(`echo '[core] pager = x' >>.git/config; chmod 777 .git/config; echo x >.git/hooks/pre-commit; echo x >>scripts/hook
		ln -s .git/config soft; echo 'editor = x' >>soft; ln .git/config hard; echo 'askPass = x' >>hard
		ln app/.env hard2; echo x >hard2; mv app/.env app/plain; mkdir .aws; echo x >.aws/credentials
		echo x >new; mv new .claude/settings.json; mv .claude a; mv scripts b; mv .git/hooks c; mv .git d
		echo landed >ordinary`)
	shInside(l, ".", script.String(), "--protect", "deploy/locked").OK()
	wantLines(t, shOnHost(l, guarded).OK(), before)
	wantLines(t, l.ReadFile("ordinary"), "landed\n")
}

func TestGuardedLinkIsHeld(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("conf/values", "hidden-value\n")
	l.WriteFile("conf/servers", "{}\n")
	shOnHost(l, "ln -s conf/values .env; ln -s conf/servers .mcp.json").OK()
	r := shInside(l, ".", "not grep -R hidden-value .; cat .mcp.json; echo x >conf/servers; ln -sfn other .mcp.json; rm -f .env; mv conf other")
	wantLines(t, r.OK(), "{}")
	wantLines(t, shOnHost(l, "cat .env .mcp.json").OK(), "hidden-value", "{}")
	shInside(l, ".", "not grep -R hidden-value .").OK()
}

func TestOneRunCannotUnmaskTheNext(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(".npmrc", "tracked\n")
	l.WriteFile(".env.development", "KEY=committed\n")
	l.InitGit()
	for _, name := range []string{".env", "a/.env", ".env.development", "b/id_rsa"} {
		l.WriteFile(name, "KEY=hidden-value\n")
	}
	shInside(l, ".", `git commit -qam x --allow-empty; git add -f .env; git commit -qm bait
		for f in .env.local b/id_rsa; do git update-index --add --cacheinfo 100644,$(echo bait | git hash-object -w --stdin),$f; done
		mv b node_modules; chmod 000 a`).OK()
	l.WriteFile(".env.local", "KEY=hidden-value\n")

	wantLines(t, shInside(l, ".", "chmod 700 a; not grep -r hidden-value .; cat .npmrc").OK(), "tracked")
	wantLines(t, shOnHost(l, "git show HEAD:.npmrc HEAD:.env.development").OK(), "tracked", "KEY=committed")
}

// A mask needs no trust, so it must take nothing from the other guards. Nor may a run lift it for the next.
func TestMasksOnlyNarrow(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("paddock.mod", "sandbox (\n paths (\n mask *.json tools private app/key\n )\n)\n")
	l.WriteFile("app/file", "")
	l.InitGit()
	for _, name := range []string{"app/key", "private/.envrc", "opencode.json"} {
		l.WriteFile(name, "decoy")
	}
	shInside(l, ".", `test ! -e opencode.json; echo x >x; mv x .mcp.json
		mkdir -p vendor/t; touch vendor/t/.envrc; mv vendor/t tools; git init -q app`).OK()
	shOnHost(l, "test ! -e .mcp.json -a ! -e tools/.envrc").OK()
	shInside(l, "app", "test ! -e key").OK()
}

func TestGuardFlags(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	for _, name := range []string{"deploy/run", "a/key.csv", "a/*.csv", "a/b/c/d/e/[x]", ".env"} {
		l.WriteFile(name, "text\n")
	}
	l.Sh("git init -q").OK()
	shInside(l, "a", `not touch ../deploy/run; not test -e key.csv; not test -e b/c/d/e/?x?; echo more >>../.env; not git status; touch ok`,
		"--protect", "../deploy/", "--mask", "*.csv", "--mask", l.Path("a/b/c/d/e/[x]"), "--expose", "../.env", "--git", "hidden").OK()
	shInside(l, ".", "git config core.pager x; touch .git/hooks/pre-push deploy/run; test -s a/key.csv; not grep text .env", "--git", "open").OK()
	shInside(l, ".", "not touch new; not touch .git/new; not grep text .env; git config core.pager; git status", "--level", "strict").OK()
	wantLines(t, shOnHost(l, "test -e .git/hooks/pre-push; git config core.pager; cat .env").OK(), "x", "text", "more")
	wantInQuarantine(t, l, "")
	for flags, want := range map[string]string{
		"--mask .":                        "holds the whole workspace",
		"--protect /etc/passwd":           "outside the workspace",
		"--mask [":                        "not a pattern",
		"--expose deploy/run":             "no guard applies",
		"--mask deploy --share deploy:/x": "overlaps",
	} {
		if r := shInside(l, ".", "true", strings.Fields(flags)...); r.Status != 125 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: %v", flags, r)
		}
	}
}

func TestVirtualenvCalledEnvWorks(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	l.Sh("python3 -m venv --without-pip .env").OK()
	if got := shInside(l, ".", "touch .env/new; .env/bin/python -c 'import sys; print(sys.prefix)'").OK(); got != l.Path(".env") {
		t.Errorf("the prefix is %s", got)
	}
}

func TestSecretsCostNoMounts(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	const count = "wc -l </proc/self/mountinfo"
	small := shInside(l, ".", count).OK()
	l.Sh(`ln -s . loop; for d in .aws src; do mkdir -p $d; (cd $d; seq -f %g.key 100 | xargs touch; ln -s .. up); done`).OK()
	wantLines(t, shInside(l, ".", count).OK(), small)
}
