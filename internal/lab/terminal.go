package lab

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Prompt is the prompt of a Terminal's shell.
const Prompt = "lab$"

// A Terminal is a tmux window of 100 columns and 30 rows, in which the user has an interactive bash.
type Terminal struct {
	lab    *Lab
	socket string
}

// Terminal opens a terminal in the project, with the user's present environment, and waits for the prompt.
func (l *Lab) Terminal() *Terminal {
	l.t.Helper()
	Need(l.t, "tmux", "bash")
	dir, err := os.MkdirTemp(runDir, "tmux")
	l.check(err)
	l.check(os.Chown(dir, l.UID, l.GID))
	term := &Terminal{lab: l, socket: filepath.Join(dir, "socket")}
	term.tmux("start-server", ";", "set", "-g", "status", "off", ";", "new-session", "-d", "-x", "100", "-y", "30",
		"env", "-u", "TMUX", "-u", "TMUX_PANE", "PS1="+Prompt+" ", "HISTFILE=", "bash", "--norc", "--noprofile")
	term.WaitFor(Prompt)
	return term
}

func (t *Terminal) tmux(args ...string) string {
	t.lab.t.Helper()
	return t.lab.Run("tmux", append([]string{"-u", "-f", os.DevNull, "-S", t.socket}, args...)...).OK()
}

// Type types a line and then Enter. At a prompt it waits for the line to show, so that this prompt is not taken for the next one.
func (t *Terminal) Type(line string) {
	t.lab.t.Helper()
	if rest, ok := strings.CutSuffix(line, ";"); ok {
		line = rest + `\;` // tmux would take it for the end of its own command
	}
	before := t.tmux("capture-pane", "-p", "-J", ";", "send-keys", "-l", "--", line)
	if line != "" && atPrompt(before) {
		t.waitUntil("what was typed", func(screen string) bool { return !atPrompt(screen) })
	}
	t.Keys("Enter")
}

// Clear empties the screen of a shell that is at its prompt, so that no later wait is met by what was there before.
func (t *Terminal) Clear() {
	t.lab.t.Helper()
	t.Type("clear")
	t.waitUntil("an empty screen", func(screen string) bool { return screen == Prompt })
}

// Keys presses keys, by tmux's names for them: "q", "Enter", "C-c".
func (t *Terminal) Keys(keys ...string) {
	t.lab.t.Helper()
	t.tmux(append([]string{"send-keys", "--"}, keys...)...)
}

// Resize changes the size of the window.
func (t *Terminal) Resize(columns, rows int) {
	t.lab.t.Helper()
	t.tmux("resize-window", "-x", strconv.Itoa(columns), "-y", strconv.Itoa(rows))
}

// Close closes the window, as a user who drops a connection does.
func (t *Terminal) Close() {
	t.lab.t.Helper()
	t.tmux("kill-server")
}

// Screen returns the text in the window, with wrapped lines joined.
func (t *Terminal) Screen() string {
	t.lab.t.Helper()
	return t.tmux("capture-pane", "-p", "-J")
}

// Show expands one of tmux's formats, such as "#{alternate_on}" or "#{pane_tty}".
func (t *Terminal) Show(format string) string {
	t.lab.t.Helper()
	return t.tmux("display-message", "-p", format)
}

// WaitFor waits until text is on the screen, where what was typed is too, and returns the screen.
func (t *Terminal) WaitFor(text string) string {
	t.lab.t.Helper()
	return t.waitUntil(strconv.Quote(text), func(screen string) bool { return strings.Contains(screen, text) })
}

// WaitForPrompt waits until the last thing on the screen is the shell's prompt, and returns the screen.
func (t *Terminal) WaitForPrompt() string {
	t.lab.t.Helper()
	return t.waitUntil("the prompt", atPrompt)
}

func atPrompt(screen string) bool { return strings.HasSuffix(screen, Prompt) }

func (t *Terminal) waitUntil(what string, shown func(screen string) bool) (screen string) {
	t.lab.t.Helper()
	if !poll(func() bool { screen = t.Screen(); return shown(screen) }) {
		t.lab.t.Fatalf("waited %v for %s on this screen:\n%s", Timeout, what, screen)
	}
	return screen
}
