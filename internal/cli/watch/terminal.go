package watch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// The other screen, with no cursor and no wrapping, and the way back.
	takeScreen   = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[2J"
	returnScreen = "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// A terminal is the user's, in raw mode.
type terminal struct {
	saved         *term.State
	colour        bool
	columns, rows int
	// drawn is what each row holds.
	drawn []string
}

// A press is what one read of the keyboard gave: a key, or several if they were pasted.
type press struct {
	keys string
	at   time.Time
}

func openTerminal(h host.Host) (*terminal, error) {
	saved, err := term.GetState(int(os.Stdin.Fd()))
	if err != nil || !term.IsTerminal(int(os.Stdout.Fd())) || h.Getenv("TERM") == "dumb" {
		return nil, msg.WithHint(errors.New("watch needs a terminal that it can draw on"), "in a script, use paddock list --json and paddock log -f")
	}
	t := &terminal{saved: saved, colour: h.Getenv("NO_COLOR") == ""}
	if err := t.enter(); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// enter takes the screen, and does so again when its size or its owner has changed.
func (t *terminal) enter() (err error) {
	if _, err := term.MakeRaw(int(os.Stdin.Fd())); err != nil {
		return fmt.Errorf("setting up the terminal: %w", err)
	}
	if t.columns, t.rows, err = term.GetSize(int(os.Stdout.Fd())); err != nil || t.columns == 0 || t.rows == 0 {
		t.columns, t.rows = 80, 24 // a serial line has no size
	}
	t.drawn = make([]string, t.rows)
	_, err = os.Stdout.WriteString(takeScreen)
	return err
}

// close ignores errors, which mean that the terminal is gone.
func (t *terminal) close() {
	_, _ = os.Stdout.WriteString(returnScreen)
	_ = term.Restore(int(os.Stdin.Fd()), t.saved)
}

// show writes the rows that have changed.
func (t *terminal) show(lines []line, ring bool) error {
	var out strings.Builder
	for row, l := range lines {
		if encoded := l.encode(t.colour); encoded != t.drawn[row] {
			t.drawn[row] = encoded
			fmt.Fprintf(&out, "\x1b[%dH\x1b[K%s", row+1, encoded)
		}
	}
	if ring {
		out.WriteByte('\a')
	}
	if out.Len() == 0 {
		return nil
	}
	_, err := os.Stdout.WriteString(out.String())
	return err
}

// read closes presses when the terminal is gone.
func (t *terminal) read(ctx context.Context, presses chan<- press) {
	defer close(presses)
	buffer := make([]byte, 4096)
	for {
		n, err := os.Stdin.Read(buffer)
		if err != nil {
			return
		}
		select {
		case presses <- press{string(buffer[:n]), time.Now()}:
		case <-ctx.Done():
			return
		}
	}
}
