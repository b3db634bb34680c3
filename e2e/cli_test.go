package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestVersion(t *testing.T) {
	t.Parallel()
	r := lab.New(t).Paddock("version")
	if !strings.HasPrefix(r.OK(), "paddock ") || r.Stderr != "" {
		t.Error(r)
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bash")
	l := lab.New(t)
	for _, shell := range []string{"bash", "zsh", "fish"} {
		if r := l.Paddock("completion", shell); !strings.Contains(r.OK(), "__complete") {
			t.Error(r)
		}
	}
	l.Sh("paddock completion bash > script && bash -n script").OK()
	// This is what those scripts ask.
	for line, want := range map[string]string{"cl": "claude", "run --sh": "--share"} {
		if r := l.Sh("paddock __complete " + line); !strings.HasPrefix(r.OK(), want) {
			t.Error(r)
		}
	}
}

func TestRunWorksInTheProject(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	for name, newLab := range map[string]func(testing.TB) *lab.Lab{"as a user": lab.New, "as root": lab.NewAsRoot} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			r := l.Paddock("run", "--", "sh", "-c", `echo "$PADDOCK $PWD $(id -u)" > made`)
			if r.OK() != "" || r.Stderr != "" {
				t.Errorf("paddock was not silent: %v", r)
			}
			uid := 0
			if lab.WallHas(lab.NotRoot) {
				uid = l.UID
			}
			if got, want := l.ReadFile("made"), fmt.Sprintf("1 %s %d\n", l.Project, uid); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			l.Run("test", "-O", "made").OK()
		})
	}
}

func TestRunPassesArgumentsAsTheyAre(t *testing.T) {
	t.Parallel()
	args := []string{"", "two words", "--timeout", "--", "$HOME", "*", "a\nb", "é", "\xff"}
	r := lab.New(t).Paddock(append([]string{"run", "--", "printf", "%s|"}, args...)...)
	if want := strings.Join(args, "|") + "|"; r.OK() != want {
		t.Errorf("got %q, want %q", r.Stdout, want)
	}
}

func TestShellVerb(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	for _, script := range []string{
		`echo 'echo $PADDOCK; exit 3' | paddock shell`,
		`paddock shell -- -c 'echo $PADDOCK; exit 3'`,
	} {
		if r := l.Sh(script); r.Stdout != "1\n" || r.Status != 3 {
			t.Error(r)
		}
	}
}

func TestEnvFlag(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("ASKED", "from the host")
	l.Setenv("REPLACED", "from the host")
	l.Setenv("UNASKED", "from the host")
	r := l.Paddock("run", "--env", "ASKED", "--env", "REPLACED=a=b,c", "--env", "EMPTY=", "--",
		"sh", "-c", `echo "$ASKED|$REPLACED|${EMPTY-unset}|${UNASKED-unset}"`)
	if r.OK() != "from the host|a=b,c||unset" {
		t.Error(r)
	}
}

func TestShareFlag(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	for _, c := range []struct {
		name, share, inside string // HOME stands for the home directory
		readable, writable  bool
	}{
		{"another directory", "HOME/other", "HOME/data/file", false, false},
		{"read-only by default", "HOME/data", "HOME/data/file", true, false},
		{"writable", "HOME/data:rw", "HOME/data/file", true, true},
		{"at a guest path", "HOME/data:/data", "/data/file", true, false},
		{"writable at a guest path", "HOME/data:/mnt/my data:rw", "/mnt/my data/file", true, true},
		{"only at its guest path", "HOME/data:/data", "HOME/data/file", false, false},
		{"relative", "../data", "HOME/data/file", true, false},
		{"one file", "HOME/data/file", "HOME/data/file", true, false},
		{"one writable file", "HOME/data/file:/data/app.conf:rw", "/data/app.conf", true, true},
		{"at a new place in /etc", "HOME/data/file:/etc/app.conf", "/etc/app.conf", true, false},
		{"the file beside it", "HOME/data/beside", "HOME/data/file", false, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.WriteFile("~/data/file", "old\n")
			l.WriteFile("~/data/beside", "")
			l.Mkdir("~/other")
			expand := strings.NewReplacer("HOME", l.Home).Replace
			r := l.Paddock("run", "--share", expand(c.share), "--", "sh", "-c", `cat "$0"; echo new | tee "$0" >&2; true`, expand(c.inside))
			if readable := r.OK() == "old"; readable != c.readable {
				t.Errorf("readable is %v: %v", readable, r)
			}
			if writable := l.ReadFile("~/data/file") != "old\n"; writable != c.writable {
				t.Errorf("writable is %v: %v", writable, r)
			}
		})
	}
}

func TestTimeoutFlag(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	for name, script := range map[string]string{
		"a command that waits":           "sleep 600",
		"a command that ignores SIGTERM": "trap '' TERM; sleep 600",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := lab.New(t).Paddock("run", "--timeout", "500ms", "--", "sh", "-c", script)
			if r.Status != 124 || !strings.Contains(r.Stderr, "500ms") {
				t.Error(r)
			}
		})
	}
	t.Run("a command that ends in time", func(t *testing.T) {
		if r := lab.New(t).Paddock("run", "--timeout", "1h", "--", "sh", "-c", "exit 3"); r.Status != 3 || r.Stderr != "" {
			t.Error(r)
		}
	})
}

func TestExitStatuses(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("plain", "not a program\n")
	l.Mkdir("directory")
	for _, c := range []struct {
		command []string
		status  int
		named   bool // whether stderr must name the command
	}{
		{[]string{"true"}, 0, false},
		{[]string{"sh", "-c", "exit 42"}, 42, false},
		{[]string{"sh", "-c", "exit 255"}, 255, false},
		{[]string{"sh", "-c", "kill -TERM $$"}, 128 + 15, false},
		{[]string{"sh", "-c", "kill -KILL $$"}, 128 + 9, false},
		{[]string{"./plain"}, 126, true},
		{[]string{"./directory"}, 126, true},
		{[]string{"./absent"}, 127, true},
		{[]string{"no-such-program"}, 127, true},
	} {
		r := l.Paddock(append([]string{"run", "--"}, c.command...)...)
		if r.Status != c.status || r.Stdout != "" || c.named && !strings.Contains(r.Stderr, c.command[0]) {
			t.Errorf("want status %d: %v", c.status, r)
		}
	}
}

// wantOwnFailure checks that paddock gave a line that names the cause, a line of what to do, and ran nothing.
func wantOwnFailure(t *testing.T, l *lab.Lab, r lab.Result, cause string) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(r.Stderr), "\n")
	if r.Status != 125 || r.Stdout != "" || len(lines) != 2 || !strings.Contains(lines[0], cause) {
		t.Errorf("want status 125, a line with %q and a next step: %v", cause, r)
	}
	if l.Exists("ran") {
		t.Errorf("the command ran: %v", r)
	}
}

func TestBadInputRunsNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("SET_KEY", "made-up-value-of-a-key")
	for _, c := range []struct{ args, cause string }{
		{"run --allow https://example.com/ -- touch ran", "https://example.com/"},
		{"run --allow example.com:99999 -- touch ran", "99999"},
		{"run --deny 'exa mple.com' -- touch ran", "exa mple.com"},
		{"run --share ~/absent -- touch ran", "absent"},
		{"run --share .:relative -- touch ran", "relative"},
		{"run --secret UNSET_KEY@example.com -- touch ran", "UNSET_KEY"},
		{"run --secret SET_KEY -- touch ran", "SET_KEY"},
		{"run --env =value -- touch ran", "env"},
		{"run --timeout soon -- touch ran", "soon"},
		{"run --timeout -1s -- touch ran", "timeout"},
		{"run --no-such-flag -- touch ran", "no-such-flag"},
		{"run", "command"},
		{"no-such-verb -- touch ran", "no-such-verb"},
		{"completion no-such-shell", "needs a shell"},
	} {
		wantOwnFailure(t, l, l.Sh("paddock "+c.args), c.cause)
	}
}

func TestKernelThatRefusesNamespaces(t *testing.T) {
	t.Parallel()
	lab.Need(t, "unshare", "setpriv")
	l := lab.New(t)
	// The limit belongs to the user namespace made here, and binds nothing else.
	withLimit := func(limit string) lab.Result {
		return l.Run("unshare", "--map-current-user", "--keep-caps", "sh", "-c",
			`echo $0 > /proc/sys/user/max_user_namespaces && exec setpriv --inh-caps=-all paddock run -- touch ran`, limit)
	}
	r := withLimit("0")
	wantOwnFailure(t, l, r, "namespace")
	if !strings.Contains(r.Stderr, "max_user_namespaces") {
		t.Errorf("the setting is not named: %v", r)
	}
	if r := withLimit("100"); !l.Exists("ran") {
		t.Error(r)
	}
}
