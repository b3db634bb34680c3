package e2e

import (
	"bytes"
	"image"
	"image/png"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/modelapi"
)

// copyImage gives the user a display with an image on its clipboard, and returns the image.
func copyImage(t *testing.T, l *lab.Lab) string {
	t.Helper()
	lab.Need(t, "Xvfb", "xclip")
	var content bytes.Buffer
	if err := png.Encode(&content, image.NewGray(image.Rect(0, 0, 40, 30))); err != nil {
		t.Fatal(err)
	}
	path := l.WriteFile("~/shot.png", content.String())
	server := l.Command("Xvfb", "-displayfd", "1", "-screen", "0", "64x64x8", "-noreset", "-extension", "GLX").Start()
	number := regexp.MustCompile(`(?m)^\d+$`)
	l.Eventually("the display", func() bool { return number.MatchString(server.Output()) })
	l.Setenv("DISPLAY", ":"+number.FindString(server.Output()))
	l.Command("xclip", "-quiet", "-selection", "clipboard", "-t", "image/png", path).Start()
	l.Eventually("the clipboard", func() bool {
		return strings.Contains(l.Run("xclip", "-selection", "clipboard", "-t", "TARGETS", "-o").Stdout, "image/png")
	})
	return content.String()
}

func TestImageIsPastedOnlyOnTheKey(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	want := copyImage(t, l)
	l.WriteFile("paste", `#!/bin/sh
take() { xclip -selection clipboard -t image/png -o; }
take || echo "none before"
read -r line
wl-paste --list-types && take > "$1.png"
take || echo "none after"
`)
	term := l.Terminal()
	for _, verb := range []string{"run", "exec"} {
		term.Clear()
		term.Type("paddock " + verb + " -- ./paste " + verb)
		term.WaitFor("none before")
		term.Keys("C-v", "x", "Enter")
		mustHave(t, term.WaitForPrompt(), "image/png", "none after")
		if got := l.ReadFile(verb + ".png"); got != want {
			t.Errorf("%s got %q", verb, got)
		}
	}
}

func TestAgentTakesAPastedImage(t *testing.T) {
	lab.Slow(t)
	// OpenCode runs xclip as Claude Code does, and takes half a minute to show its screen.
	agents := slices.DeleteFunc(agentCLIs(), func(a agentCLI) bool { return a.name == "opencode" })
	eachOf(t, agents, func(t *testing.T, a agentCLI) {
		l := lab.New(t)
		copyImage(t, l)
		api := a.setUp(l, "curl -s docs.example.com")
		term := l.Terminal()
		term.Resize(80, 24)
		term.Type("paddock " + a.name)
		term.WaitFor(a.ready)
		term.Keys("C-v")
		term.WaitFor("[Image")
		if a.name != "claude" {
			return
		}
		term.Keys("Enter")
		term.WaitFor(modelapi.Closing)
		sent, _ := conversation(t, api)
		mustHave(t, sent, `"media_type":"image/png"`)
		t.Log(term.WaitFor("refused docs.example.com"))
		t.Log(openMenu(term))
		term.Resize(30, 5)
		t.Log(term.WaitFor("a now"))
		term.Resize(80, 24)
		term.WaitFor("a allow for now")
		term.Keys("q")
		l.Eventually("the agent's screen", func() bool {
			screen := term.Screen()
			return strings.Contains(screen, "Claude Code v") && strings.Contains(screen, a.ready) && !strings.Contains(screen, "Refused hosts")
		})
		t.Log(term.Screen())
	})
}

func TestNotificationsPassAndClipboardWritesNeedAKey(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("notify", `#!/bin/sh
printf '\a\033]9;one\a\033]99;;two\033\\\033]777;notify;three;\a\033]52;c;ZWFybHk=\aready\n'
read -r line
printf '\033]52;c;?\a\033]52;c;bGF0ZQ==\afinished\n'
`)
	term := l.Terminal()
	l.Run("tmux", "-S", term.Show("#{socket_path}"), "pipe-pane", "cat > "+l.WriteFile("~/output", "")).OK()
	term.Type("paddock run -- ./notify")
	term.WaitFor("ready")
	term.Keys("Enter")
	l.Eventually("the output", func() bool { return strings.Contains(l.ReadFile("~/output"), "finished") })
	mustHave(t, l.ReadFile("~/output"), "\a\x1b]9;one\a\x1b]99;;two\x1b\\\x1b]777;notify;three;\aready", "\n\x1b]52;c;bGF0ZQ==\afinished")
}

func TestClipboardIsNotReadWithRedirectedOutput(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	// The script asks on both outputs. The reply to the last query ends in its only n.
	l.WriteFile("ask", `#!/bin/bash
stty -icanon -echo
printf '\033]52;c;?\a' >&2
printf '\033]52;c;?\a\033[5n' > /dev/fd/$1
read -r -d n reply
echo "$reply" > reply
`)
	term := l.Terminal()
	l.Run("tmux", "-S", term.Show("#{socket_path}"), "set", "-g", "set-clipboard", "on", ";", "set-buffer", "secret").OK()
	for _, c := range []struct {
		line  string
		reads bool
	}{
		{"./ask 1 | cat", true},
		{"paddock run -- ./ask 1 | cat", false},
		{"paddock exec -- ./ask 1 | cat", false},
		{"paddock run -- ./ask 2 > /dev/null", false},
	} {
		term.Clear()
		term.Type("rm -f reply; " + c.line + "; stty sane; echo ended $?")
		term.WaitFor("ended 0")
		term.WaitForPrompt()
		if reply := l.ReadFile("reply"); strings.Contains(reply, "c2VjcmV0") != c.reads {
			t.Errorf("%s got %q", c.line, reply)
		}
	}
}

func TestAPIFiltersOutputToATerminal(t *testing.T) {
	lab.AsProgram(t, func(l *lab.Lab) {
		term := l.Terminal()
		l.Run("tmux", "-S", term.Show("#{socket_path}"), "set", "-g", "set-clipboard", "on", ";", "set-buffer", "mine").OK()
		l.Setenv("SCREEN", term.Show("#{pane_tty}"))
		t.Cleanup(func() {
			term.WaitFor("printed")
			if got := term.Show("#{buffer_sample}"); got != "mine" {
				t.Errorf("the clipboard holds %q", got)
			}
		})
	}, func() {
		screen, err := os.OpenFile(os.Getenv("SCREEN"), os.O_WRONLY, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer screen.Close()
		box := apiEnsure(t, paddock.Config{})
		defer apiClose(t, box)
		_, err = box.Exec(t.Context(), paddock.Job{Args: []string{"printf", `\033]52;c;aGk=\aprinted`}, Stdout: screen})
		apiIs(t, "Exec", err, nil)
	})
}

func TestJSONCannotSetTheClipboard(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	const dir = "\u009d52;c;aGk=\u009c"
	l.Paddock("run", "--", "sh", "-c", `mkdir "$0" && echo > "$0/.envrc"`, dir)
	if got := l.Paddock("restore", "--json").OK(); strings.Contains(got, dir) || !strings.Contains(got, "009d52;c;") {
		t.Errorf("got %q", got)
	}
}

func TestEditorAndTerminalVariables(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	// An image may have no editor, so the sandbox gets two programs of those names.
	l.Paddock("run", "--", "sh", "-c", "mkdir -p ~/.local/sandbox/bin && cd ~/.local/sandbox/bin && touch vi code && chmod +x vi code").OK()
	l.WriteFile("show", `#!/bin/sh
command -v "${EDITOR%% *}" >/dev/null && echo "[$EDITOR|$VISUAL|$TMUX|$KITTY_WINDOW_ID|$KITTY_LISTEN_ON]"
`)
	term := l.Terminal()
	term.Type("EDITOR='/elsewhere/vi -n' VISUAL='code --wait' TMUX=/host,1,2 KITTY_WINDOW_ID=7 KITTY_LISTEN_ON=unix:x paddock run -- ./show")
	mustHave(t, term.WaitForPrompt(), "[vi -n|vi -n|/tmp/tmux-paddock,0,0|7|]")
	term.Clear()
	term.Type("EDITOR='code --wait' paddock exec -- ./show")
	if screen := term.WaitForPrompt(); !strings.Contains(screen, "||||]") || strings.Contains(screen, "[code") {
		t.Errorf("there is no other editor:\n%s", screen)
	}
}
