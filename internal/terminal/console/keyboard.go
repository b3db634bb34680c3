package console

import (
	"context"
	"io"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/terminal/clipboard"
	"github.com/paddock-sandbox/paddock/internal/terminal/keys"
)

// maxWaitingReplies limits the terminal's replies that are kept for the command while the menu is open.
const maxWaitingReplies = 64 << 10

// A keyRouter takes the terminal's input. It acts on paddock's own keys, and passes the rest to the command, or to the
// menu while that is open.
type keyRouter struct {
	ctx     context.Context
	command io.Writer
	display *display
	// controls is nil if there is no menu and no pasting of images.
	controls *Controls
	// detached is closed at the detach key. It is nil if the command cannot be detached.
	detached chan struct{}

	scanner keys.Scanner
	replies replyCensor
	// idleSince is when the last input had been dealt with. Time that is spent waiting for the command does not count as
	// a pause, or the command could make the rest of a reply pass for keys.
	idleSince time.Time
	// forCommand is the input that the command has yet to get.
	forCommand []byte
}

func (r *keyRouter) Write(input []byte) (int, error) {
	defer func() { r.idleSince = time.Now() }()
	for _, event := range r.scanner.Scan(input, time.Since(r.idleSince)) {
		switch {
		case event.Key == keys.Detach && r.detached != nil:
			_ = r.flush() // The command runs on, or has ended. Either way there is nothing to add.
			close(r.detached)
			return 0, ErrDetached
		case event.Kind == keys.Position && r.display.takePosition(event.Raw):
		case r.display.menu.Load() != nil:
			r.routeToMenu(event)
		default:
			r.routeToCommand(event)
		}
	}
	if r.display.menu.Load() != nil {
		// A command that reads nothing would block the write, and with it the menu.
		return len(input), nil
	}
	return len(input), r.flush()
}

func (r *keyRouter) flush() error {
	input := r.replies.censor(r.forCommand)
	r.forCommand = nil
	if len(input) == 0 {
		return nil
	}
	_, err := r.command.Write(input)
	return err
}

func (r *keyRouter) routeToCommand(event keys.Event) {
	if event.Key == keys.Menu && r.controls != nil {
		r.display.openMenu(r.controls.newMenu(r.ctx))
		return
	}
	if event.Kind == keys.Click || event.Kind == keys.Press && event.Key != keys.Escape {
		r.display.lastKey.Store(new(time.Now()))
	}
	if event.Key == keys.Paste && r.controls != nil {
		// After an error the command gets the key, and finds no image.
		path, _ := r.controls.OfferImage(r.readImage)
		if path != "" {
			event.Raw = keys.AsPaste(path)
		}
	}
	r.forCommand = append(r.forCommand, event.Raw...)
}

func (r *keyRouter) routeToMenu(event keys.Event) {
	switch {
	case event.Key == keys.Menu:
		// The second press is for the command, which has no other way to get this key.
		r.display.dismiss()
		r.forCommand = append(r.forCommand, event.Raw...)
	case event.Kind == keys.Press:
		r.display.press(event.Key)
	case event.Kind != keys.Pasted && len(r.forCommand) < maxWaitingReplies:
		r.forCommand = append(r.forCommand, event.Raw...)
	}
}

// readImage is the ImageReader for this process, which has the display of the user who pressed the key.
func (r *keyRouter) readImage(untrusted []string) []byte {
	h, err := host.Current()
	if err != nil {
		return nil
	}
	h.Untrusted = untrusted
	return clipboard.Read(r.ctx, h)
}
