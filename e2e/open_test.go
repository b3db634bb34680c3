package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

// These tests hold the command line and the Go API to the same answers when they open a sandbox.

const ownSettings = "~/.config/paddock/paddock.mod"

func TestAPIRestartsASandboxWithTheFlagsOfItsUp(t *testing.T) {
	lab.AsProgram(t, func(l *lab.Lab) {
		l.WriteFile(ownSettings, "sandbox ( machine ( level none ) )\n")
		l.WriteFile("~/private", "the user's")
	}, func() {
		const probe = "cat ~/private 2>/dev/null || echo hidden"
		apiCLI(t, "up", "--level", "standard")
		var pid int
		status := apiCLI(t, "status", "--json")
		if _, err := fmt.Sscanf(regexp.MustCompile(`"pid": \d+`).FindString(status), `"pid": %d`, &pid); err != nil {
			t.Fatalf("%v in %s", err, status)
		}
		// Unlike down, a signal leaves the flags of up in the record, as parking does.
		apiIs(t, "stopping the supervisor", syscall.Kill(pid, syscall.SIGTERM), nil)
		for apiState(t) == "running" {
			time.Sleep(time.Millisecond)
		}
		for _, want := range []string{"hidden", "the user's"} {
			box := apiEnsure(t, paddock.Config{})
			if got := apiSh(t, box, probe); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			apiClose(t, box)
			apiCLI(t, "down")
		}
	})
}

func TestAPIReadsTheFilesOnlyForAStart(t *testing.T) {
	lab.AsProgram(t, func(*lab.Lab) {}, func() {
		var cfg paddock.Config
		apiCLI(t, "up")
		apiIs(t, "edit", os.WriteFile("paddock.mod", []byte("sandbox (\n"), 0o644), nil)
		apiCLI(t, "exec", "--", "true")
		apiClose(t, apiEnsure(t, cfg))
		apiCLI(t, "down")
		_, err := cfg.Ensure(t.Context(), nil)
		agentShows(t, "the error of a start", fmt.Sprint(err), "paddock.mod:")
	})
}

func TestAPIRefusesAnOpenNetworkBeforeItAsksToStart(t *testing.T) {
	lab.AsProgram(t, func(*lab.Lab) {}, func() {
		declined := errors.New("declined")
		cfg := paddock.Config{Allow: []string{"*"}}
		_, err := cfg.Ensure(t.Context(), func() error { return declined })
		agentShows(t, "the error", fmt.Sprint(err), "nobody has confirmed", "allow the hosts")
		cfg.OpenNetwork = true
		_, err = cfg.Ensure(t.Context(), func() error { return declined })
		apiIs(t, "once it is confirmed", err, declined)
	})
}

func TestAnOpenNetworkNeedsNoAnswerWhereThereIsNoWall(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(ownSettings, "sandbox ( network ( open ) )\n")
	l.Paddock("run", "--level", "none", "--", "true").OK()
	wantRefusal(t, l.Paddock("run", "--", "true"), "must be confirmed")
}

func TestAFallbackDoesNotAskAgain(t *testing.T) {
	t.Parallel()
	lab.Need(t, "tmux")
	l := lab.New(t)
	l.Refuse(lab.NoUserNamespaces()...)
	term := l.Terminal()
	term.Type("paddock exec --best-effort --open-network -- echo ran$((1+1))")
	term.WaitFor("Go on?")
	term.Type("y")
	mustHave(t, term.WaitFor("ran2"), "running with no sandbox")
}
