package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

// The bodies of these tests run as a program of the lab's user: see lab.AsProgram.

func apiEnsure(t *testing.T, cfg paddock.Config) *paddock.Sandbox {
	t.Helper()
	box, err := cfg.Ensure(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return box
}

func apiClose(t *testing.T, box *paddock.Sandbox) {
	t.Helper()
	if err := box.Close(); err != nil {
		t.Error(err)
	}
}

// apiSh returns what a line prints, and fails the test unless it succeeds.
func apiSh(t *testing.T, box *paddock.Sandbox, line string) string {
	t.Helper()
	r, err := box.Exec(t.Context(), paddock.Job{Args: paddock.Shell(line)})
	if err != nil || r.Status != 0 {
		t.Fatalf("%s: status %d, %v\n%s%s%s", line, r.Status, err, r.Stdout, r.Stderr, r.Notes)
	}
	return strings.TrimSpace(string(r.Stdout))
}

func apiIs(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// A trigger keeps what is written to it, and calls then once that holds word.
type trigger struct {
	word string
	then func()
	seen []byte
}

func (w *trigger) Write(data []byte) (int, error) {
	if w.seen = append(w.seen, data...); bytes.Contains(w.seen, []byte(w.word)) {
		w.then()
	}
	return len(data), nil
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestAPIExec(t *testing.T) {
	lab.Core(t)
	lab.AsProgram(t, func(l *lab.Lab) { l.Mkdir("sub") }, func() {
		box := apiEnsure(t, paddock.Config{Env: []string{"A=config", "B=config"}})
		defer apiClose(t, box)
		binary := bytes.Repeat([]byte("\x00\xff\n"), 200_000)
		for name, c := range map[string]struct {
			job            paddock.Job
			status         int
			stdout, stderr string
			truncated      bool
		}{
			"streams and status": {job: paddock.Job{Args: paddock.Shell("echo out; echo err >&2; exit 3")}, status: 3, stdout: "out\n", stderr: "err\n"},
			"argv":               {job: paddock.Job{Args: []string{"printf", "%s|", "a b", "$HOME", "\xff"}}, stdout: "a b|$HOME|\xff|"},
			"signal":             {job: paddock.Job{Args: paddock.Shell("kill -TERM $$")}, status: 143},
			"dir and env":        {job: paddock.Job{Args: paddock.Shell(`basename "$(pwd -P)"; echo $A $B`), Dir: "sub", Env: []string{"B=job"}}, stdout: "sub\nconfig job\n"},
			"no stdin":           {job: paddock.Job{Args: []string{"cat"}}},
			"stdin":              {job: paddock.Job{Args: []string{"cat"}, Stdin: bytes.NewReader(binary)}, stdout: string(binary)},
			"unread stdin":       {job: paddock.Job{Args: []string{"true"}, Stdin: bytes.NewReader(binary)}},
			"at the cap":         {job: paddock.Job{Args: []string{"printf", "1234"}, MaxOutput: 4}, stdout: "1234"},
			"over the cap":       {job: paddock.Job{Args: paddock.Shell("seq 100000 && echo ok >&2"), MaxOutput: 4}, stdout: "1\n2\n", stderr: "ok\n", truncated: true},
		} {
			r, err := box.Exec(t.Context(), c.job)
			if err != nil || r.Status != c.status || string(r.Stdout) != c.stdout || string(r.Stderr) != c.stderr || r.Truncated != c.truncated {
				t.Errorf("%s: %v, status %d, stdout %.80q, stderr %q, truncated %v", name, err, r.Status, r.Stdout, r.Stderr, r.Truncated)
			}
		}

		// The command answers only what it has been sent, so this ends only if output is streamed.
		stdin, typing := io.Pipe()
		both := &trigger{word: "name?", then: sync.OnceFunc(func() { go io.WriteString(typing, "ann\n") })}
		_, err := box.Exec(t.Context(), paddock.Job{Args: paddock.Shell("echo name?; read n; echo $n >&2; echo bye"), Stdin: stdin, Stdout: both, Stderr: both})
		if typing.Close(); err != nil || string(both.seen) != "name?\nann\nbye\n" {
			t.Errorf("streamed %q, %v", both.seen, err)
		}

		_, err = box.Exec(t.Context(), paddock.Job{Args: []string{"no-such-program"}})
		apiIs(t, "a missing program", err, exec.ErrNotFound)
		_, err = box.Exec(t.Context(), paddock.Job{Args: []string{"yes"}, Stdout: failingWriter{}})
		apiIs(t, "a writer that fails", err, io.ErrShortWrite)
		_, err = box.Exec(t.Context(), paddock.Job{Args: []string{"cat"}, Stdin: iotest.ErrReader(io.ErrNoProgress)})
		apiIs(t, "a reader that fails", err, io.ErrNoProgress)
		for _, job := range []paddock.Job{{}, {Args: []string{"true"}, Dir: "nowhere"}, {Args: []string{"true"}, Env: []string{"B"}}, {Args: []string{"a\x00b"}}} {
			if _, err := box.Exec(t.Context(), job); err == nil {
				t.Errorf("%+v ran", job)
			}
		}

		// What is left in the background holds the output open, and prints more than a pipe holds.
		apiSh(t, box, "mkfifo /tmp/go /tmp/done; (cat /tmp/go; seq 100000 && echo lived > /tmp/done) &")
		if got := apiSh(t, box, "echo > /tmp/go; cat /tmp/done"); got != "lived" {
			t.Errorf("in the background: %q", got)
		}
	})
}

// family starts children that hide from a kill of the group, of the session and of the tree below the shell.
const family = `
for hide in "" "setsid" "setsid -f env -i"; do ($hide sh -c 'echo > "$0"; exec sleep 7$1' /tmp/up$$ $N &); until rm /tmp/up$$ 2>/dev/null; do :; done; done
trap "" TERM; echo ready; sleep 7$N; echo never`

func TestAPIKillsTheWholeTree(t *testing.T) {
	lab.Core(t)
	lab.AsProgram(t, func(*lab.Lab) {}, func() {
		box := apiEnsure(t, paddock.Config{})
		defer apiClose(t, box)
		sleepers := func(n string) string { return apiSh(t, box, "pgrep -c -f '^sleep 7"+n+"$' || true") }
		apiSh(t, box, "setsid -f sleep 700; until pgrep -f '^sleep 700$'; do :; done")

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		out := &trigger{word: "ready", then: func() {
			apiSh(t, box, "until [ $(pgrep -c -f '^sleep 701$') = 4 ]; do :; done")
			cancel()
		}}
		_, err := box.Exec(ctx, paddock.Job{Args: paddock.Shell(family), Env: []string{"N=01"}, Stdout: out})
		if apiIs(t, "cancelled", err, context.Canceled); string(out.seen) != "ready\n" || sleepers("01") != "0" {
			t.Errorf("printed %q, and %s are left", out.seen, sleepers("01"))
		}

		// On a busy machine the time may pass before the command has printed anything.
		for timeout := 200 * time.Millisecond; ; timeout *= 2 {
			r, err := box.Exec(t.Context(), paddock.Job{Args: paddock.Shell(family), Env: []string{"N=02"}, Timeout: timeout})
			if apiIs(t, "timed out", err, paddock.ErrTimeout); r.Status != 137 || sleepers("02") != "0" {
				t.Fatalf("status %d, and %s are left", r.Status, sleepers("02"))
			} else if string(r.Stdout) == "ready\n" {
				break
			}
		}
		if sleepers("00") != "1" {
			t.Error("another command's daemon was killed")
		}
	})
}

func apiState(t *testing.T) string {
	t.Helper()
	out, _ := exec.Command("paddock", "status", "--json").Output()
	_, state, _ := strings.Cut(string(out), `"state": "`)
	state, _, _ = strings.Cut(state, `"`)
	return state
}

func apiCLI(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("paddock", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("paddock %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestAPIEnsureAndClose(t *testing.T) {
	lab.Case(t)
	lab.AsProgram(t, func(l *lab.Lab) { l.Mkdir("~/other") }, func() {
		var cfg paddock.Config
		declined := errors.New("declined")
		_, err := cfg.Ensure(t.Context(), func() error { return declined })
		if apiIs(t, "declined", err, declined); apiState(t) != "stopped" {
			t.Errorf("declined, and %s", apiState(t))
		}
		ctx, cancel := context.WithCancel(t.Context())
		_, err = cfg.Ensure(ctx, func() error { cancel(); return nil })
		apiIs(t, "cancelled", err, context.Canceled)

		// Of several at once, one starts it.
		boxes := make([]*paddock.Sandbox, 4)
		var all sync.WaitGroup
		for i := range boxes {
			all.Go(func() {
				confirmed := 0
				box, err := cfg.Ensure(t.Context(), func() error { confirmed++; return nil })
				if boxes[i] = box; err != nil || confirmed > 1 || box.Started() && confirmed == 0 {
					t.Errorf("confirmed %d times, %v", confirmed, err)
				}
			})
		}
		if all.Wait(); t.Failed() {
			return
		}
		var first *paddock.Sandbox
		for _, box := range boxes {
			if !box.Started() {
				apiClose(t, box)
				apiClose(t, box)
			} else if first == nil {
				first = box
			} else {
				t.Error("two have started it")
			}
		}
		apiSh(t, first, "echo shared > /tmp/note")
		if got := apiCLI(t, "exec", "-s", first.Name(), "--", "cat", "/tmp/note"); got != "shared\n" {
			t.Errorf("the command line sees %q", got)
		}
		for what, other := range map[string]paddock.Config{
			"a level": {Level: paddock.Strict}, "a file": {Files: map[string][]byte{"/tmp/f": nil}}, "a mask": {Mask: []string{"x"}},
			"a workspace": {Name: first.Name(), Workspace: "../other"},
		} {
			_, err := other.Ensure(t.Context(), nil)
			apiIs(t, what, err, paddock.ErrConflict)
		}
		_, err = first.Exec(t.Context(), paddock.Job{Args: paddock.Shell("echo up; sleep 600"), Stdout: &trigger{word: "up", then: func() { apiClose(t, first) }}})
		if apiIs(t, "closed meanwhile", err, paddock.ErrStopped); apiState(t) != "stopped" {
			t.Errorf("closed, and %s", apiState(t))
		}

		apiCLI(t, "up")
		box, err := cfg.Ensure(t.Context(), func() error { return declined })
		if err != nil || box.Started() {
			t.Fatalf("joining one that is up: %v", err)
		}
		if apiClose(t, box); apiState(t) != "running" {
			t.Errorf("one that was up is %s", apiState(t))
		}
		box = apiEnsure(t, cfg)
		apiCLI(t, "down")
		_, err = box.FS(t.Context(), ".").ReadDir(".")
		apiIs(t, "after down", err, paddock.ErrStopped)
		apiClose(t, box)
	})
}

func apiRun(t *testing.T, cfg *paddock.Config, job paddock.Job, access paddock.Access) (output string, status int) {
	t.Helper()
	cmd, err := cfg.Command(t.Context(), job, access)
	if err != nil {
		t.Fatal(err)
	}
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestAPIBringsATicketsCommitsOver(t *testing.T) {
	lab.AsProgram(t, func(l *lab.Lab) {
		l.WriteFile("a", "")
		l.InitGit()
		l.WriteFile("~/folder", l.Paddock("work", "job", "--bare").OK())
		l.Paddock("down", "job").OK()
	}, func() {
		dir, err := os.ReadFile(filepath.Join(os.Getenv("HOME"), "folder"))
		if err != nil {
			t.Fatal(err)
		}
		const commit = "git commit -q --allow-empty -m "
		expect := func(subject string) {
			if got, err := exec.CommandContext(t.Context(), "git", "log", "-1", "--format=%s", "job").Output(); string(got) != subject+"\n" {
				t.Errorf("the user's branch is at %q (%v), want %s", got, err, subject)
			}
		}
		cfg := paddock.Config{Workspace: string(dir), Notify: func(string) {}}
		apiRun(t, &cfg, paddock.Job{Args: paddock.Shell(commit + "Command")}, paddock.Access{})
		expect("Command")
		for subject, level := range map[string]paddock.Level{"Walled": paddock.Standard, "Unwalled": paddock.None} {
			cfg.Level = level
			box := apiEnsure(t, cfg)
			apiSh(t, box, commit+subject)
			apiClose(t, box)
			expect(subject)
		}
	})
}

func TestAPICommand(t *testing.T) {
	lab.Case(t)
	lab.AsProgram(t, func(l *lab.Lab) {
		l.WriteFile("sub/file", "")
		l.WriteFile("~/in/data", "data\n")
		l.Mkdir("~/out")
		l.InitGit()
	}, func() {
		cfg := &paddock.Config{HideGit: true, Files: map[string][]byte{"~/task": []byte("task\n")}, Notify: func(string) {}}
		in, out := filepath.Join(os.Getenv("HOME"), "in"), filepath.Join(os.Getenv("HOME"), "out")
		probe := paddock.Job{Dir: "sub", Env: []string{"A=a"}, Stdin: strings.NewReader("stdin\n"), Args: paddock.Shell(`exec 2>/dev/null
			cat; ls; echo $A; cat ~/task ~/in/data; echo >> ~/task || echo fixed; touch ~/in/new || echo read-only; touch ~/out/new && echo wrote
			git config user.name x && echo configured; exit 7`)}
		if got, status := apiRun(t, cfg, probe, paddock.Access{Read: []string{in}, Write: []string{out}, Git: true}); status != 7 ||
			got != "stdin\nfile\na\ntask\ndata\nfixed\nread-only\nwrote\nconfigured\n" {
			t.Errorf("with access: status %d\n%s", status, got)
		}
		probe.Stdin, probe.Args[2] = nil, "cat ~/task ~/in/data 2>/dev/null; ls -A ~/out ../.git 2>/dev/null | grep -e new -e HEAD"
		if got, _ := apiRun(t, cfg, probe, paddock.Access{}); got != "task\n" {
			t.Errorf("the next command:\n%s", got)
		}

		cfg.Notify = nil
		for want, job := range map[int]paddock.Job{124: {Args: []string{"sleep", "600"}, Timeout: time.Millisecond}, 127: {Args: []string{"no-such-program"}}} {
			if got, status := apiRun(t, cfg, job, paddock.Access{}); status != want || !strings.Contains(got, map[int]string{124: "paddock: the command timed out", 127: "command not found"}[want]) {
				t.Errorf("status %d, want %d\n%s", status, want, got)
			}
		}
		if _, err := cfg.Command(t.Context(), probe, paddock.Access{Read: []string{"/no/such/path"}}); err == nil {
			t.Error("a path that is not there was shared")
		}
		cmd, _ := cfg.Command(t.Context(), paddock.Job{Args: []string{"echo", "ran"}}, paddock.Access{})
		cmd.Env = append(cmd.Env, "A=a")
		if got, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 125 || !bytes.Contains(got, []byte("set them in the Job")) {
			t.Errorf("with its Env changed: %s", got)
		}

		// Run returns only when no process has the pipe any more.
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		printed := &trigger{word: "ready", then: cancel}
		cmd, _ = cfg.Command(ctx, paddock.Job{Args: paddock.Shell(family), Env: []string{"N=03"}, Stdout: printed}, paddock.Access{})
		if cmd.WaitDelay = 0; cmd.Run() == nil || cmd.ProcessState.ExitCode() != 137 || string(printed.seen) != "ready\n" {
			t.Errorf("cancelled: %v, having printed %q", cmd.ProcessState, printed.seen)
		}
		// One that is never started leaves no goroutine either.
		ctx, cancel = context.WithCancel(t.Context())
		_, _ = cfg.Command(ctx, probe, paddock.Access{})
		cancel()
	})
}
