package e2e

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// The programs here are files, since what a test waits for on the screen must not be in what it types.

// lineEchoer is a program that answers each line until the end of its input.
const lineEchoer = "#!/bin/sh\necho ready; while read line; do echo \"got $line\"; done\n"

// wantShellStatus waits for the user's shell and checks the status of its last command.
func wantShellStatus(t *testing.T, term *lab.Terminal, status int) {
	t.Helper()
	term.WaitForPrompt()
	term.Type(`echo "status $? of"" that"`)
	if screen := term.WaitFor("of that"); !strings.Contains(screen, "status "+strconv.Itoa(status)+" of") {
		t.Errorf("want status %d:\n%s", status, screen)
	}
}

func TestTerminalInsideIsPrivate(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("devices", "#!/bin/sh\ntest -t 0 && test -t 1 && test -t 2 && stat -L -c %d:%i /proc/$$/fd/[012] | cat > \"$1\"\n")
	term := l.Terminal()
	term.Type("./devices outside; paddock run -- ./devices inside; echo $((6*7))")
	term.WaitFor("42")
	outside, _, _ := strings.Cut(l.ReadFile("outside"), "\n")
	if inside := l.ReadFile("inside"); strings.Contains(inside, outside+"\n") || inside == "" {
		t.Errorf("the terminal is %s outside, and inside:\n%s", outside, inside)
	}
}

func TestResizeReachesTheProgram(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("watch", "#!/bin/sh\ntrap 'stty size' WINCH; sleep 600 & stty size; while :; do wait; done\n")
	term := l.Terminal()
	term.Type("paddock run -- ./watch")
	term.WaitFor("30 100")
	term.Resize(71, 23)
	term.WaitFor("23 71")
}

func TestCtrlCEndsTheCommand(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	for name, line := range map[string]string{
		"alone":            "paddock run -- ./wait",
		"with piped input": "true | paddock run -- ./wait",
		"with no terminal": "paddock run -- ./wait < /dev/null > /dev/null 2>&1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.WriteFile("wait", "#!/bin/sh\necho waiting; : > ready; exec sleep 600\n")
			term := l.Terminal()
			term.Type(line)
			l.Eventually("the command to start", func() bool { return l.Exists("ready") })
			term.Keys("C-c")
			wantShellStatus(t, term, 130)
		})
	}
}

func TestJobControlInAShellInside(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("echoer", lineEchoer)
	l.WriteFile("rc", "PS1='inside$? '; sleep 600 &\n")
	term := l.Terminal()
	term.Type("paddock run -- bash --rcfile rc")
	term.WaitFor("inside0")
	term.Type("./echoer")
	term.WaitFor("ready")
	term.Keys("C-z")
	term.WaitFor("inside148")
	term.Type("fg")
	term.Type("one")
	term.WaitFor("got one")
	term.Keys("C-c")
	term.WaitFor("inside130")
	term.Type("kill -0 %1 && exit 9")
	wantShellStatus(t, term, 9)
}

func TestCtrlZAndFg(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("echoer", lineEchoer)
	term := l.Terminal()
	term.Type("paddock run -- ./echoer")
	term.WaitFor("ready")
	for _, word := range []string{"one", "two"} {
		term.Keys("C-z")
		term.WaitFor("Stopped")
		term.WaitForPrompt()
		term.Type(`clear; echo "outside ${PADDOCK-indeed}"; fg`)
		term.WaitFor("outside indeed")
		term.Type(word)
		term.WaitFor("got " + word)
	}
	term.Keys("C-d")
	wantShellStatus(t, term, 0)
}

func TestCtrlZStopsTheCommandAndRestoresTheModes(t *testing.T) {
	t.Parallel()
	lab.Need(t, "dash")
	for name, line := range map[string]string{
		"alone":            "paddock run -- ./wait",
		"with piped input": "true | paddock run -- ./wait",
		"in a pipeline":    "paddock run -- ./wait | cat",
		"with no terminal": "paddock run -- ./wait < /dev/null > /dev/null 2>&1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.WriteFile("wait", "#!/bin/sh\necho waiting; exec sleep 600\n")
			term := l.Terminal()
			// Unlike bash, dash leaves the terminal as a stopped job left it.
			term.Type("exec dash")
			term.Type("stty -g > before; " + line)
			sleep := waitForSleep(l, term)
			term.Keys("C-z")
			term.WaitFor("Stopped")
			l.Eventually("the command to stop", func() bool { return lab.State(sleep) == "T" })
			term.Type("stty -g > after; fg")
			l.Eventually("the command to go on", func() bool { return lab.State(sleep) == "S" })
			if before, after := l.ReadFile("before"), l.ReadFile("after"); before != after {
				t.Errorf("before: %safter:  %s", before, after)
			}
		})
	}
}

// waitForSleep returns the id of the sleep program that runs in the terminal.
func waitForSleep(l *lab.Lab, term *lab.Terminal) (sleep int) {
	shell, _ := strconv.Atoi(term.Show("#{pane_pid}"))
	l.Eventually("sleep to start", func() bool {
		return slices.ContainsFunc(lab.Descendants(shell), func(pid int) bool {
			name, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/comm")
			sleep = pid
			return string(name) == "sleep\n"
		})
	})
	return sleep
}

func TestClosingTheTerminalEndsTheCommand(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	term := l.Terminal()
	term.Type("paddock run -- sleep 600")
	sleep := waitForSleep(l, term)
	term.Close()
	l.Eventually("the command to end", func() bool { return lab.State(sleep) == "" })
}

func TestLastOutputReachesTheTerminal(t *testing.T) {
	t.Parallel()
	term := lab.New(t).Terminal()
	term.Type("paddock run -- seq 50000; echo $((6*7))x")
	if screen := term.WaitFor("42x"); !strings.Contains(screen, "49999\n50000\n42x") {
		t.Error(screen)
	}
}

func TestTerminalModesAreRestored(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	for _, c := range []struct {
		name, flags, ending string
		signal              syscall.Signal // sent to paddock
	}{
		{name: "exit", ending: "exit 1"},
		{name: "command killed", ending: "kill -KILL $$"},
		{name: "timeout", flags: "--timeout 1s", ending: "exec sleep 600"},
		{name: "paddock terminated", ending: "exec sleep 600", signal: syscall.SIGTERM},
		{name: "paddock hung up on", ending: "exec sleep 600", signal: syscall.SIGHUP},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.WriteFile("rude", "#!/bin/sh\nstty raw -echo; echo ready; "+c.ending+"\n")
			// A script, since an interactive shell would repair the terminal itself.
			l.WriteFile("check", "#!/bin/sh\nstty -g > before\n"+
				"sh -c 'echo $$ > pid; exec paddock run "+c.flags+" -- ./rude'\n"+
				"stty -g > after; echo finished\n")
			term := l.Terminal()
			term.Type("./check")
			if c.signal != 0 {
				term.WaitFor("ready")
				l.Sh("kill -$1 $(cat pid)", strconv.Itoa(int(c.signal))).OK()
			}
			term.WaitFor("finished")
			if before, after := l.ReadFile("before"), l.ReadFile("after"); before != after {
				t.Errorf("before: %safter:  %s", before, after)
			}
		})
	}
}

func TestScreenIsRestoredAfterAProgramDies(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("full", `#!/bin/sh
printf '\033[?1049h\033[?25l\033[?1000hready'; read line; kill -KILL $$
`)
	term := l.Terminal()
	const modes = "alternate #{alternate_on}, cursor #{cursor_flag}, mouse #{mouse_any_flag}"
	before := term.Show(modes)
	term.Type("paddock run -- ./full")
	term.WaitFor("ready")
	if during := term.Show(modes); during != "alternate 1, cursor 0, mouse 1" {
		t.Errorf("during: %s", during)
	}
	term.Keys("Enter")
	wantShellStatus(t, term, 137)
	if after := term.Show(modes); after != before {
		t.Errorf("before: %s\nafter: %s", before, after)
	}
}

func TestPagerAfterPaddockGetsTheKeys(t *testing.T) {
	t.Parallel()
	lab.Need(t, "less")
	l := lab.New(t)
	// More than a pipe holds, so that paddock is still running while the pager is read.
	l.WriteFile("check", "#!/bin/sh\nstty -g > before; paddock run -- seq -f 'line %g.' 99999 | less; stty -g > after; echo finished\n")
	term := l.Terminal()
	term.Type("./check")
	term.WaitFor("line 1.\nline 2.")
	for _, line := range []string{"100", "200", "300"} {
		term.Keys(line, "g")
		term.WaitFor("line " + line + ".")
	}
	term.Keys("q")
	term.WaitFor("finished")
	if before, after := l.ReadFile("before"), l.ReadFile("after"); before != after {
		t.Errorf("before: %safter:  %s", before, after)
	}
}

func TestPromptWhileStdinIsAPipe(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("ask", `#!/bin/sh
stty -echo < /dev/tty; printf 'Password: ' > /dev/tty; read word < /dev/tty
echo "${#word} letters and $(cat)"
`)
	term := l.Terminal()
	term.Type("echo piped | paddock run -- ./ask")
	term.WaitFor("Password:")
	term.Type("sesame")
	if screen := term.WaitFor("6 letters and piped"); strings.Contains(screen, "sesame") {
		t.Errorf("the password was shown:\n%s", screen)
	}
}

func TestRedirectedOutputSkipsTheTerminal(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("both", "#!/bin/sh\nprintf 'a\\nb\\n'; echo shown >&2\n")
	term := l.Terminal()
	term.Type("paddock run -- ./both > out")
	term.WaitFor("shown")
	wantShellStatus(t, term, 0)
	if got := l.ReadFile("out"); got != "a\nb\n" {
		t.Errorf("got %q", got)
	}
}

func TestBackgroundRunIsNotStopped(t *testing.T) {
	t.Parallel()
	term := lab.New(t).Terminal()
	term.Type("paddock run -- sh -c 'echo $((6*7))000; exit 5' & wait $!")
	term.WaitFor("42000")
	wantShellStatus(t, term, 5)
}

func TestKeystrokesCannotBePushed(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	l.WriteFile("push", `#!/usr/bin/env python3
import errno, fcntl, os, termios
outcomes = []
for fd in 0, 1, 2, os.open("/dev/tty", os.O_RDWR):
    fcntl.ioctl(fd, termios.TIOCGWINSZ, bytes(8))
    try:
        for byte in b"touch pushed\n":
            fcntl.ioctl(fd, termios.TIOCSTI, bytes([byte]))
        outcomes.append("pushed")
    except OSError as error:
        outcomes.append(errno.errorcode[error.errno])
print("outcomes:", *outcomes)
`)
	term := l.Terminal()
	term.Type("paddock run -- ./push")
	// Root in a machine can type into its own terminal, which is not the user's.
	if screen := term.WaitFor("outcomes:"); lab.Wall() != "vm" && !strings.Contains(screen, "EPERM EPERM EPERM EPERM") {
		t.Error(screen)
	}
	wantShellStatus(t, term, 0)
	if l.Exists("pushed") {
		t.Error("the user's shell ran what was pushed")
	}
}
