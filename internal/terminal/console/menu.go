package console

import (
	"context"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/terminal/keys"
	"github.com/paddock-sandbox/paddock/internal/terminal/menu"
	"github.com/paddock-sandbox/paddock/internal/terminal/replay"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// Controls are what the user's keys can do to the sandbox of a command that has the terminal to itself.
type Controls struct {
	Box store.Sandbox
	// Refusals returns the recent refusals, newest first. Unless since is zero, it waits until one is later than that.
	Refusals func(ctx context.Context, since time.Time) ([]menu.Refusal, error)
	// AllowForNow and AllowForProject put a rule in force. AllowForProject may be nil.
	AllowForNow, AllowForProject func(rule string) error
	// OfferImage lets the sandbox take the clipboard's image. If it returns a path, the image has been saved there, and
	// that path is pasted in place of the key.
	OfferImage func(ImageReader) (path string, err error)
}

// An ImageReader returns the clipboard's image, or nil. It runs no program from the untrusted directories.
type ImageReader func(untrusted []string) []byte

// newMenu returns a menu with what has been refused and quarantined until now.
func (c *Controls) newMenu(ctx context.Context) *menu.Menu {
	m := &menu.Menu{Sandbox: c.Box.ID.String(), AllowForNow: c.AllowForNow, AllowForProject: c.AllowForProject}
	var err error
	if m.Refusals, err = c.Refusals(ctx, time.Time{}); err != nil {
		m.Message = err.Error()
	}
	items, err := quarantine.In(c.Box.Dir).List()
	if err != nil {
		m.Message = err.Error()
	}
	for _, item := range slices.Backward(quarantine.Newest(items)) {
		m.Quarantined = append(m.Quarantined, item.Name())
	}
	return m
}

// openMenu covers the command's screen with m, and holds its output back.
func (d *display) openMenu(m *menu.Menu) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.terminal.setNotice(nil)
	if !d.terminal.draw((*replay.Screen).Cover) {
		return
	}
	d.menuClosed = make(chan struct{})
	d.menu.Store(m)
	d.drawAll(m)
}

// drawAll draws the backdrop and the menu. Unless the menu is ready, it also sets up a new fence, because the answers to
// an earlier one depend on the window's size. The caller must hold mu.
func (d *display) drawAll(m *menu.Menu) {
	rows, columns := d.terminal.cells()
	d.terminal.draw(func(s *replay.Screen) []byte {
		out := append(s.Backdrop(), m.Draw(rows, columns)...)
		if !m.Ready {
			out = append(out, d.fence.raise(rows, columns)...)
		}
		return out
	})
}

// drawMenu draws the menu alone. The caller must hold mu.
func (d *display) drawMenu(m *menu.Menu) {
	rows, columns := d.terminal.cells()
	d.terminal.draw(func(*replay.Screen) []byte { return m.Draw(rows, columns) })
}

// press gives a key to the menu, if that is still open.
func (d *display) press(key keys.Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m := d.menu.Load()
	if m == nil {
		return
	}
	if m.Press(key) {
		d.drawMenu(m)
	} else {
		d.closeMenu()
	}
}

// takePosition reports whether a report of the cursor's position answers the fence, and not the command.
func (d *display) takePosition(report []byte) bool {
	ours, passed := d.fence.match(report)
	if passed {
		d.mu.Lock()
		defer d.mu.Unlock()
		if m := d.menu.Load(); m != nil {
			m.Ready = true
			d.drawMenu(m)
		}
	}
	return ours
}

// closeMenu restores the command's screen, and shows the output that was held back. The caller must hold mu.
func (d *display) closeMenu() {
	if d.menu.Swap(nil) == nil {
		return
	}
	exact := true
	d.terminal.draw(func(s *replay.Screen) (out []byte) {
		out, exact = s.Uncover()
		return out
	})
	d.terminal.show(d.held)
	d.held = nil
	close(d.menuClosed)
	if !exact {
		go d.redraw()
	}
}
