package console

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/terminal/filter"
	"github.com/paddock-sandbox/paddock/internal/terminal/menu"
)

const (
	// clipboardWriteTime is how long after the user's key a program may set the clipboard.
	clipboardWriteTime = 2 * time.Second
	// maxHeld limits the output that waits while the menu is open. Beyond it the command waits too, and after
	// maxBlocked the menu closes, before a supervisor would take the terminal for dead.
	maxHeld    = 4 << 20
	maxBlocked = 25 * time.Second
	noticeTime = 5 * time.Second
)

// A display decides what reaches the screen: the command's filtered output, perhaps with a notice, or else the menu.
type display struct {
	terminal *terminal
	// redraw makes the command draw its screen again.
	redraw func()
	// lastKey is when the user last pressed a key for the command.
	lastKey atomic.Pointer[time.Time]

	// mu is taken before the terminal's locks.
	mu       sync.Mutex
	filter   filter.Filter
	filtered []byte
	// menu is the open menu, or nil. It can be read without mu, so that keys do not wait for a slow screen.
	menu atomic.Pointer[menu.Menu]
	// menuClosed is closed with the menu. Until then, the command's output is kept in held.
	menuClosed chan struct{}
	held       []byte
	fence      fence
}

func newDisplay(t *terminal, redraw func()) *display {
	d := &display{terminal: t, redraw: redraw}
	d.filter.MayWriteClipboard = func() bool {
		last := d.lastKey.Load()
		return last != nil && time.Since(*last) < clipboardWriteTime
	}
	return d
}

// show filters the command's output, and shows it now or once the menu has closed.
func (d *display) show(output []byte) {
	d.mu.Lock()
	d.filtered = d.filter.Append(d.filtered[:0], output)
	if d.menu.Load() == nil {
		d.terminal.show(d.filtered)
	} else {
		d.held = append(d.held, d.filtered...)
	}
	full, closed := len(d.held) > maxHeld, d.menuClosed
	d.mu.Unlock()
	if full {
		select {
		case <-closed:
		case <-time.After(maxBlocked):
			d.dismiss()
		}
	}
}

// announce shows the notice of a refusal for a moment, unless the menu is open.
func (d *display) announce(r menu.Refusal) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.menu.Load() == nil {
		d.terminal.setNotice(menu.NoticeTexts(r))
	}
}

// resized follows a change of the window's size.
func (d *display) resized() {
	if d.menu.Load() == nil {
		d.terminal.recordSize()
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.terminal.recordSize()
	if m := d.menu.Load(); m != nil {
		d.drawAll(m)
	}
}

// dismiss takes the menu and the notice off the screen.
func (d *display) dismiss() {
	if d.menu.Load() != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.closeMenu()
	}
	d.terminal.setNotice(nil)
}
