package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestLevels(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("probes", `#!/bin/sh
for path in new .git/new ~/new /tmp/$USER; do touch $path 2> /dev/null && rm $path && printf 'writes ' || printf 'reads '; done
git status --short && cat .env ~/notes.txt 2> /dev/null
exit 3
`)
	l.WriteFile(".gitignore", ".env\n")
	l.InitGit()
	l.WriteFile(".env", "env ")
	l.WriteFile("~/notes.txt", "notes")
	for level, want := range map[string]string{
		"strict":   "reads reads writes writes ",
		"standard": "writes writes writes writes ",
		"none":     "writes writes writes writes env notes",
	} {
		r := l.Paddock("run", "--level", level, "--", "./probes")
		if r.Stdout != want || r.Status != 3 || strings.Contains(r.Stderr, "running with no sandbox") != (level == "none") {
			t.Errorf("want %q, and a warning only with no sandbox: %v", want, r)
		}
	}
	wantOwnFailure(t, l, l.Sh("paddock run --level lax -- touch ran"), "lax")
	wantOwnFailure(t, l, l.Sh("paddock run --level none --no-network -- touch ran"), "--no-network")
}

func TestNested(t *testing.T) {
	lab.Case(t, lab.HostPrograms, lab.Nesting)
	t.Parallel()
	lab.Need(t, "bwrap", "unshare", "umount")
	l := lab.NewOrdinary(t) // root cannot map its own id with no capability
	l.WriteFile("probes", `#!/bin/sh
unshare -Um true && echo unshare
bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true && echo bwrap
bwrap --unshare-all --cap-add ALL --dev-bind / / sh -c '
	mount -t tmpfs none /tmp && echo mount
	umount -l .env .git/hooks; mount -o remount,bind,rw .git/hooks; mount --bind . /tmp
	cat .env /tmp/.env; touch .git/hooks/planted /tmp/.git/hooks/planted'
true
`)
	l.InitGit()
	l.WriteFile(".env", "private\n")
	wantLines(t, l.Paddock("run", "--", "./probes").OK(), "")
	r := l.Paddock("run", "--nested", "--", "./probes")
	if r.OK() != "unshare\nbwrap\nmount" || l.Exists(".git/hooks/planted") {
		t.Error(r)
	}
}

func TestTmpSize(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	const script = `for dir in /tmp /var/tmp /dev/shm /run; do
		for size in 900K 1100K; do head -c $size /dev/zero > $dir/file 2> /dev/null && printf y || printf n; done
	done`
	wantLines(t, l.Paddock("run", "--", "sh", "-c", script).OK(), "yyyyyyyy")
	wantLines(t, l.Paddock("run", "--tmp-size", "1MiB", "--", "sh", "-c", script).OK(), "ynynynyn")
}
