package guest

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

const (
	// desktopEditors need a display, or a server on the user's side. They may be found inside, but cannot run there.
	desktopEditors = `atom bbedit code code-insiders codium cursor emacsclient gedit gnome-text-editor goland gvim idea kate
		kwrite mate mousepad mvim neovide nvr open pycharm subl sublime_text webstorm windsurf xdg-open xed zed zeditor`
	// fallbackEditors are tried in this order. The first is the system's own choice on Debian and its relatives.
	fallbackEditors = "editor nano vim vi nvim"
)

// withEditors returns the environment of a command, with the user's EDITOR and VISUAL if it has a terminal. An editor
// that cannot run here is replaced by one that can. The guest decides that, because only it sees an image's programs.
// Variables that the command has already are kept.
func withEditors(cmd protocol.Command) []string {
	if cmd.Terminal == nil || getenv(cmd.Env, "EDITOR") != "" || getenv(cmd.Env, "VISUAL") != "" {
		return cmd.Env
	}
	editor := firstRunnable(cmd, append([]string{cmd.Terminal.Editor, cmd.Terminal.Visual}, strings.Fields(fallbackEditors)...))
	if editor == "" {
		return cmd.Env
	}
	env := append(slices.Clip(cmd.Env), "EDITOR="+editor)
	if cmd.Terminal.Visual != "" {
		env = append(env, "VISUAL="+firstRunnable(cmd, []string{cmd.Terminal.Visual, editor}))
	}
	return env
}

// firstRunnable returns the first of the editors' command lines that can run in a terminal here, or "". A program that
// is missing at its path is looked for by its name.
func firstRunnable(cmd protocol.Command, editors []string) string {
	for _, line := range editors {
		line = strings.TrimSpace(line)
		path, _, _ := strings.Cut(line, " ")
		name := filepath.Base(path)
		if line == "" || slices.Contains(strings.Fields(desktopEditors), name) {
			continue
		}
		for _, program := range []string{path, name} {
			cmd.Argv = []string{program}
			if _, err := lookPath(cmd); err == nil {
				return program + line[len(path):]
			}
		}
	}
	return ""
}
