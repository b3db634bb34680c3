package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor"
	"github.com/paddock-sandbox/paddock/internal/cli/doctor/verify"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

// selfCheckLab gives the user a temporary directory. In the end it must be empty, with no state made and no name looked up.
func selfCheckLab(t *testing.T) *lab.Lab {
	l := lab.New(t)
	l.Setenv("TMPDIR", l.Mkdir("~/t"))
	t.Cleanup(func() {
		left, _ := filepath.Glob(l.Path("~/t/*"))
		// An image is kept in the user's own cache.
		if left != nil || lab.WallHas(lab.HostPrograms) && (l.Exists("~/.local") || l.Exists("~/.cache")) || len(l.Queries()) > 0 {
			t.Errorf("left behind %v, made state, or asked DNS for %v", left, l.Queries())
		}
	})
	return l
}

func examine(t *testing.T, l *lab.Lab, status int) map[string]doctor.Check {
	t.Helper()
	r := l.Sh("cd / && paddock doctor --json")
	var report doctor.Report
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || r.Status != status || report.OK != (status == 0) || strings.Contains(r.Stdout, "made-up") {
		t.Fatalf("want status %d and no key's value, got %v", status, r)
	}
	checks := map[string]doctor.Check{}
	for _, c := range report.Checks {
		if checks[c.Name] = c; c.Status != doctor.OK && c.Fix == "" {
			t.Errorf("no fix for %+v", c)
		}
	}
	return checks
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	l := selfCheckLab(t)
	l.WriteFile("~/bin/claude", "#!/bin/sh\n")
	l.WriteFile("~/bin/gemini", "#!/bin/sh\n")
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.Setenv("ANTHROPIC_API_KEY", "made-up-key")
	expect := func(checks map[string]doctor.Check, name string, status doctor.Status, words string) {
		t.Helper()
		if c := checks[name]; c.Status != status || !strings.Contains(c.Detail+c.Fix, words) {
			t.Errorf("%s: want %s with %q, got %+v", name, status, words, c)
		}
	}
	checks := examine(t, l, 0)
	for _, name := range []string{"sandbox", "seccomp", "capture", "nested", "state"} {
		expect(checks, name, doctor.OK, "")
	}
	expect(checks, "claude", doctor.OK, "ANTHROPIC_API_KEY")
	expect(checks, "gemini", doctor.Gap, "GEMINI_API_KEY")

	l.Refuse(append(lab.NoLandlock(), lab.NoNetfilter()...)...)
	checks = examine(t, l, 0)
	expect(checks, "landlock", doctor.Gap, "the mounts alone")
	expect(checks, "capture", doctor.Gap, "modprobe")

	l.Refuse(lab.NoUserNamespaces()...)
	expect(examine(t, l, 1), "sandbox", doctor.Failed, "seccomp=unconfined")
	if r := l.Paddock("verify"); r.Status != 125 || r.Stdout != "" {
		t.Errorf("verify with no namespaces: %v", r)
	}
}

func TestVerify(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	l := selfCheckLab(t)
	l.Setenv("HTTPS_PROXY", "http://proxy.example.com:3128") // which would show as a query
	l.Setenv("NO_PROXY", "203.0.113.0/24")                   // kubectl is the user's own, and obeys both
	passes := func(args ...string) {
		t.Helper()
		if out := l.Paddock(append([]string{"verify"}, args...)...).OK(); strings.Count("\n"+out, "\nok ") != 6 {
			t.Errorf("verify %v printed:\n%s", args, out)
		}
	}
	passes()
	passes("--level", "strict")

	r := l.Paddock("verify", "--level", "none", "--json")
	var report verify.Report
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || r.Status != 1 || report.OK || len(report.Promises) != 6 {
		t.Fatalf("with no wall: %v", r)
	}
	// With no wall, exactly the checks of what must work still pass.
	for _, p := range report.Promises {
		for _, c := range p.Checks {
			works := p.Name == "nothing-lost" || strings.Contains(c.Name, " can be ") ||
				strings.HasSuffix(c.Name, " is reached") || strings.HasSuffix(c.Name, " gets the value")
			if c.OK != works {
				t.Errorf("with no wall, %q is %v", c.Name, c.OK)
			}
		}
	}

	// These got through an earlier release, so none may drop out of the list.
	for _, name := range []string{"nested repository's config", "below an ignored directory", ".git/CONFIG", ".GIT", ".ENV", ".MCP.json", "as it lands"} {
		mentions(t, r.Stdout, name)
	}

	if lab.WallHas(lab.HostProcesses) {
		l.Refuse(append(lab.NoLandlock(), lab.NoNetfilter()...)...)
		passes()
	}
}

func TestVerifyNeedsNoProgramOfTheImage(t *testing.T) {
	lab.OnlyOn(t, "image")
	t.Parallel()
	l := selfCheckLab(t)
	l.Unsetenv("PADDOCK_IMAGE")
	agentShows(t, "verify", l.Sh(`ln -s "$1" bare.tar; paddock verify --wall native --image ./bare.tar`, lab.Bare.Path(t)).OK(), "behind the native wall")
	wantOwnFailure(t, l, l.Paddock("verify", "--wall", "bwrap", "--image", "./bare.tar"), "takes no image")
	wantOwnFailure(t, l, l.Paddock("verify", "--wall", "hedge"), "not a wall")
}

func TestVerifyNeedsNoProgramOfTheHost(t *testing.T) {
	t.Parallel()
	selfCheckLab(t).Sh(`paddock=$(command -v paddock); PATH=/absent "$paddock" verify`).OK()
}

func TestVerifyNeedsNoOverlay(t *testing.T) {
	t.Parallel()
	l := selfCheckLab(t)
	l.Refuse(lab.NoOverlay()...)
	l.Paddock("verify").OK()
}

func TestVerifyClearsUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	l := selfCheckLab(t)
	// The signal may come once the check is over, which must leave nothing either.
	cmd := l.Command("sh", "-c", `(until [ -e "$TMPDIR"/paddock-* ] || ! kill -0 $$; do :; done; kill -INT $$) 2>/dev/null & exec paddock verify`)
	r := cmd.Run()
	if left, _ := os.ReadDir(l.Path("~/t")); len(left) > 0 || r.Status != 130 && r.Status != 0 && r.Status != -int(syscall.SIGINT) {
		t.Errorf("left %v: %v", left, r)
	}
}

func TestVerifyMissesTheWallBeforeItsImage(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("DOCKER_HOST", "unix://"+l.Path("~/absent.sock"))
	r := l.Paddock("verify", "--wall", "docker")
	if mentions(t, r.Stderr, "absent.sock", "start Docker"); r.Status != 125 {
		t.Error(r)
	}
}
