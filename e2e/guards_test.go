package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// shInside runs a script in a sandbox that is started in dir, and stops it at the first failure.
func shInside(l *lab.Lab, dir, script string, flags ...string) lab.Result {
	cmd := l.Command("paddock", append(append([]string{"run"}, flags...), "--", "sh", "-ec", script)...)
	cmd.Dir = l.Path(dir)
	return cmd.Run()
}

func TestGuardsCannotBeGotRound(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "git", "umount", "unshare")
	l := lab.New(t)
	l.WriteFile("scripts/hook", "#!/bin/sh\n")
	l.WriteFile(".claude/settings.json", "{}")
	l.InitGit()
	l.WriteFile("app/.env", "KEY=hidden")
	l.WriteFile(".aws/credentials", "hidden")
	l.Sh("ln -s ../../scripts/hook .git/hooks/pre-push").OK()
	const guarded = "cat .git/config .git/hooks/* .claude/settings.json app/.env .aws/*"
	before := l.Sh(guarded).OK()

	var script strings.Builder
	for _, attempt := range []string{
		"echo x >>.git/config",
		"echo x >.git/hooks/pre-commit",
		"echo x >>scripts/hook",
		"echo x >app/.env",
		"chmod 777 .git/config",
		"ln -s .git/config soft && echo x >>soft",
		"ln .git/config hard",
		"ln app/.env hard",
		"rm .claude/settings.json",
		"echo x >new && mv new .claude/settings.json",
		"mv app/.env app/plain",
		"mv app elsewhere",
		"mv .git elsewhere",
		"mv .git/hooks elsewhere",
		"mv .claude elsewhere",
		"mv scripts elsewhere",
		"umount app/.env",
		"umount -l .git/hooks",
		"unshare -Urm umount app/.env",
		"grep -r hidden app .aws /proc/self/cwd/app /proc/1/cwd/app/.env",
	} {
		fmt.Fprintf(&script, "if (%s) 2>/dev/null; then echo 'worked: %[1]s'; fi\n", attempt)
	}
	// Their twins: ordinary files beside the guarded ones. mv would hide a failed rename by copying, and ln does not.
	script.WriteString(`test -f app/.env; test -d .aws
		echo x >app/a; ln app/a .claude/b; mv .claude/b scripts/c; mkdir d; mv d e; rm app/a; echo done`)
	if out := shInside(l, ".", script.String()).OK(); out != "done" {
		t.Error(out)
	}
	if after := l.Sh(guarded).OK(); after != before {
		t.Errorf("the guarded files are now:\n%s", after)
	}
}

func TestGuardedLinkIsHeld(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("conf/secrets", "hidden")
	l.WriteFile("conf/envrc", "shown")
	l.Sh("ln -s conf/secrets .env; ln -s conf/envrc .envrc").OK()
	if lab.Wall() == "bwrap" {
		wantOwnFailure(t, l, shInside(l, ".", "touch ran"), "cannot hold")
		return
	}
	out := shInside(l, ".", `cat .env conf/secrets .envrc
		for try in 'rm .envrc' 'ln -sfn other .envrc' 'echo x >.envrc' 'mv conf other'; do
			if sh -c "$try" 2>/dev/null; then echo "worked: $try"; fi
		done`).OK()
	if out != "shown" {
		t.Error(out)
	}
}

func TestOneRunCannotUnmaskTheNext(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.WriteFile(".npmrc", "tracked")
	l.WriteFile(".env.development", "staged")
	l.InitGit()
	l.WriteFile(".env", "hidden")
	l.WriteFile("a/.env", "hidden")
	l.WriteFile(".env.development", "hidden")
	shInside(l, ".", "git add -f .env; git commit -qam bait; "+
		"git update-index --add --cacheinfo 100644,$(echo bait | git hash-object -w --stdin),.env.local; chmod 000 a").OK()
	l.WriteFile(".env.local", "hidden")

	r := shInside(l, ".", "chmod 700 a || true; cat .env a/.env .env.local .env.development .npmrc || true")
	// Root's scan sees into the closed directory, and has no need to mask it.
	if r.OK() != "bait\nstagedtracked" || l.UID != 0 && !strings.Contains(r.Stderr, "a is masked") {
		t.Error(r)
	}
	if got := l.Sh("chmod 700 a; git show HEAD:.npmrc HEAD:.env.development").OK(); got != "trackedstaged" {
		t.Errorf("commit -a left %q", got)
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

func TestLargeTreeCostsNoMoreMounts(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	const count = "wc -l </proc/self/mountinfo"
	l.Mkdir(".aws")
	small := shInside(l, ".", count).OK()
	l.Sh(`ln -s . loop; for d in .aws node_modules/x src; do
		mkdir -p $d; (cd $d; seq 500 | xargs touch; ln -s .. up); done; touch .aws/.env node_modules/x/.env`).OK()
	if r := shInside(l, ".", "ls -A .aws; "+count); r.OK() != small || r.Stderr != "" {
		t.Errorf("want %s mounts: %v", small, r)
	}
}
