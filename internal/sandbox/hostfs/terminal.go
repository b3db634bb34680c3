package hostfs

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// terminalNames are the variables by which programs recognise a terminal, and so choose how to notify the user and
	// which keys to ask for. None holds a socket, a key or a token for controlling the terminal.
	terminalNames = `VTE_VERSION KONSOLE_VERSION XTERM_VERSION KITTY_WINDOW_ID WEZTERM_PANE ALACRITTY_WINDOW_ID LC_TERMINAL
		LC_TERMINAL_VERSION TERMINAL_EMULATOR TMUX_PANE ZELLIJ`
	// terminalMarks are the variables that count by being set, but whose value leads to something on the host. Each gets
	// the value given here. A tmux that is started inside uses the socket that TMUX names.
	terminalMarks = `TMUX=/tmp/tmux-paddock,0,0 STY=paddock WT_SESSION=paddock ITERM_SESSION_ID=paddock TILIX_ID=paddock
		TERMINATOR_UUID=paddock GNOME_TERMINAL_SERVICE=paddock ALACRITTY_LOG=/dev/null`
)

// TerminalIdentity returns the variables that tell a program inside which terminal the user h has.
func TerminalIdentity(h host.Host) (env []spec.Var) {
	for name := range strings.FieldsSeq(terminalNames) {
		if value := h.Getenv(name); value != "" {
			env = append(env, spec.Var{Name: name, Value: value})
		}
	}
	for mark := range strings.FieldsSeq(terminalMarks) {
		name, value, _ := strings.Cut(mark, "=")
		if h.Getenv(name) != "" {
			env = append(env, spec.Var{Name: name, Value: value})
		}
	}
	return env
}
