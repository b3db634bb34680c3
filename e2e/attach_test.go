package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// shellInside opens a terminal with paddock shell in it.
func shellInside(l *lab.Lab) *lab.Terminal {
	l.Setenv("SHELL", "/bin/bash")
	l.WriteFile("rc", "PS1='inside$? '\n")
	term := l.Terminal()
	term.Type("paddock shell -- --rcfile rc")
	term.WaitFor("inside0")
	return term
}

func detach(term *lab.Terminal) {
	term.Keys(`C-\`)
	term.WaitFor("detached")
	term.WaitForPrompt()
}

func waitDetached(t *testing.T, l *lab.Lab) {
	t.Helper()
	l.Eventually("the session to be detached", func() bool {
		s := lifeOf(t, l)
		return len(s.Sessions) == 1 && !s.Sessions[0].Attached
	})
}

func TestAttachOutlivesItsTerminal(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("echoer", lineEchoer)
	term := shellInside(l)
	if screen := term.Screen(); strings.Count(screen, `Ctrl-\`) != 1 {
		t.Errorf("want one word of the key:\n%s", screen)
	}
	term.Type("./echoer")
	term.WaitFor("ready")
	term.Keys("C-z")
	term.WaitFor("inside148")
	term.Type("fg")
	term.WaitFor("fg\n./echoer") // until then the shell has the terminal in its own modes
	answers := func(term *lab.Terminal, word string) {
		t.Helper()
		term.Type(word)
		term.WaitFor("got " + word)
	}
	attach := func(term *lab.Terminal, last string) {
		t.Helper()
		term.Clear()
		term.Type("paddock attach")
		term.WaitFor("got " + last)
	}
	answers(term, "one")
	term.Keys(`C-\`)
	wantShellStatus(t, term, 0)
	wantRefusal(t, l.Paddock("attach"), "needs a terminal")

	second := l.Terminal()
	attach(second, "one")
	answers(second, "two")
	attach(term, "two")
	second.WaitFor("another terminal has attached")
	answers(term, "three")
	term.Close()
	waitDetached(t, l)

	attach(second, "three")
	answers(second, "four")
	for _, client := range processesNamed(l, "paddock") {
		_ = syscall.Kill(client, syscall.SIGKILL)
	}
	waitDetached(t, l)

	third := l.Terminal()
	attach(third, "four")
	third.Keys("C-c")
	third.WaitFor("inside130")
	third.Type("exit 7")
	wantShellStatus(t, third, 7)
	wantLife(t, l, "stopped")
}

func TestAttachRedrawsAFullScreenProgram(t *testing.T) {
	t.Parallel()
	lab.Need(t, "vim")
	const state = "#{alternate_on} #{cursor_x},#{cursor_y} #{mouse_any_flag} #{mouse_sgr_flag} #{keypad_cursor_flag}"
	l := lab.New(t)
	l.WriteFile("text", "first line\nsecond line\n")
	term := shellInside(l)
	term.Type("echo before$((6*7)); vim -u NONE -N -c 'set mouse=a ttymouse=sgr ruler laststatus=2' text")
	term.WaitFor("second line")
	term.Keys("j", "w")
	term.WaitFor("2,8")
	const editing = "1 7,1 1 1 1"
	l.Eventually("vim to settle", func() bool { return term.Show(state) == editing })
	drawn := term.Screen()
	detach(term)
	if got := term.Show(state); got[0] != '0' || !strings.HasSuffix(got, " 0 0 0") {
		t.Errorf("after detaching, the terminal is %q", got)
	}
	term.Type("paddock attach")
	l.Eventually("the same screen", func() bool { return term.Screen() == drawn && term.Show(state) == editing })

	detach(term)
	term.Resize(60, 12)
	term.Type("paddock attach")
	l.Eventually("the screen at its new size", func() bool {
		lines := strings.Split(term.Screen(), "\n")
		return len(lines) == 11 && strings.HasPrefix(lines[0], "first line") && strings.Contains(lines[10], "2,8") && term.Show(state) == editing
	})
	term.Type(":q")
	term.WaitFor("before42")
}

func TestAttachAsksNothingAgainAndReportsAnEnd(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	// It draws itself only for a new width, and its heading is long gone from any replay.
	l.WriteFile("program", `#!/bin/bash
draw() { set -- $(stty size); [ "$2" = "$width" ] || printf '\033[H\033[Jheading %s\n' "$2"; width=$2; }
stty -echo -icanon; draw; trap draw WINCH
printf '\033[K%.0s' {1..200000}
printf '\033[5n'; read -rd n; echo answered
cat <&0 > typed &
until [ -e end ]; do sleep 0.02; done
exit 5
`)
	term := l.Terminal()
	term.Type("paddock shell -- -c ./program")
	term.WaitFor("answered")
	detach(term)
	term.Clear()
	term.Type("paddock attach")
	term.WaitFor("heading 100")
	detach(term)
	l.WriteFile("end", "")
	l.Eventually("the supervisor to end", func() bool { return len(processesNamed(l, "paddock-supervisor")) == 0 })
	says(t, l, "paddock status", "shell ended with status 5", "stopped")
	if l.ReadFile("typed") != "" {
		t.Error("the terminal answered a query again")
	}
}

func TestAttachDropsATerminalThatTakesNoOutput(t *testing.T) {
	lab.Slow(t)
	t.Parallel()
	l := lab.New(t)
	term := shellInside(l)
	term.Type("until test -e go; do sleep 0.05; done; seq 500000; touch through")
	term.WaitFor("through")
	for _, client := range processesNamed(l, "paddock") {
		_ = syscall.Kill(client, syscall.SIGSTOP)
	}
	l.WriteFile("go", "")
	l.Eventually("the command to get through", func() bool { return l.Exists("through") })
	term.Type("fg")
	term.WaitFor("took no output")
	term.Type("paddock attach")
	term.WaitFor("500000")
}

func TestAttachRedrawsEachAgent(t *testing.T) {
	lab.Slow(t)
	eachAgent(t, func(t *testing.T, a agentCLI) {
		l := lab.New(t)
		a.setUp(l, "true")
		term := l.Terminal()
		// The others take no notice of this variable, by which Claude Code draws inline.
		term.Type("paddock " + a.name + " --env CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN=1")
		term.WaitFor(a.ready)
		term.Keys("h", "a", "l", "f")
		term.WaitFor("half")
		for _, size := range [][2]int{{100, 30}, {80, 24}, {120, 40}} {
			detach(term)
			term.Resize(size[0], size[1])
			term.Clear()
			term.Type("paddock attach")
			term.WaitFor("half")
			term.Keys("x")
			term.WaitFor("halfx")
			term.Keys("BSpace")
			l.Eventually("one picture of the agent", func() bool {
				screen := term.Screen()
				return strings.Count(screen, "half") == 1 && !strings.Contains(screen, "halfx")
			})
			t.Log("attached:\n" + term.Screen())
		}
	})
}

// The terminal is a slow one: it answers the program's query only once paddock has acted on the detach key.
func TestAttachLeavesTheShellNoAnswersToQueries(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	defer l.Paddock("down")
	l.WriteFile("program", "#!/bin/sh\nprintf '\\033[6n'; exec sleep 600\n")
	l.WriteFile("terminal.py", `import os, pty
pid, tty = pty.fork()
if pid == 0:
    os.execlp("sh", "sh", "-c", "paddock shell -- -c ./program; echo prompt; head -n 1 > typed")
shown = b""
def until(*texts):
    global shown
    while not any(text in shown for text in texts):
        shown += os.read(tty, 4096)
until(b"\033[6n")
os.write(tty, b"\x1c")
until(b"\033[5n", b"prompt")
os.write(tty, b"\033[1;1R" + b"\033[0n" * shown.count(b"\033[5n"))
until(b"prompt")
os.write(tty, b"ls\n")
os.waitpid(pid, 0)
`)
	l.Run("python3", "terminal.py").OK()
	if typed := l.ReadFile("typed"); typed != "ls\n" {
		t.Errorf("the shell read %q", typed)
	}
}
