package supervisor

import (
	"context"
	"time"

	"github.com/paddock-sandbox/paddock/internal/terminal/clipboard"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
	"github.com/paddock-sandbox/paddock/internal/terminal/menu"
)

// This file carries the menu and the pasting of images between a client's console and the supervisor.

// controls returns what the user's keys can do while a session has the terminal.
func (c Client) controls(session int) *console.Controls {
	return &console.Controls{
		Box: c.Box, Refusals: c.refusals, AllowForProject: c.AllowForProject,
		AllowForNow: func(rule string) error { return c.do(request{Op: opAllow, Rule: rule}, nil) },
		OfferImage:  func(read console.ImageReader) (string, error) { return c.offerImage(session, read) },
	}
}

func (c Client) refusals(ctx context.Context, since time.Time) ([]menu.Refusal, error) {
	conn, err := c.connect(request{Op: opRefusals, Since: since})
	if err != nil {
		return nil, err
	}
	defer conn.socket.Close()
	defer context.AfterFunc(ctx, func() { conn.socket.Close() })()
	m, err := c.readMessage(conn)
	return m.Refusals, err
}

// refusals handles opRefusals.
func (s *server) refusals(c *conn, since time.Time) (final message, err error) {
	live, err := s.running()
	if err != nil {
		return final, err
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	go func() {
		defer cancel()
		select {
		case <-c.hangUpChan():
		case <-s.stopped:
		}
	}()
	final.Refusals, err = live.Refusals(ctx, since)
	return final, err
}

// allowForNow handles opAllow.
func (s *server) allowForNow(rule string) error {
	live, err := s.running()
	if err != nil {
		return err
	}
	return live.AllowForNow(rule)
}

// offerImage returns once the offer stands, and goes on answering in the background. The client reads the clipboard,
// because the supervisor may have been started from another display, or from none.
func (c Client) offerImage(session int, read console.ImageReader) (path string, err error) {
	conn, err := c.connect(request{Op: opPaste, Session: session})
	if err != nil {
		return "", err
	}
	next := func() (message, error) {
		for {
			m, err := c.readMessage(conn)
			if err != nil || !m.WantsImage {
				return m, err
			}
			// After a failure, so does the next read.
			_ = send(conn, keystrokes(read(m.Untrusted)))
		}
	}
	offered, err := next()
	go func() {
		defer conn.socket.Close()
		_, _ = next() // Only the end of the offer is left to come.
	}()
	return offered.ImagePath, err
}

// offerImage handles opPaste. It keeps the connection for as long as the sandbox may ask for the image.
func (s *server) offerImage(c *conn, session int) error {
	se := s.findSession(session)
	if _, err := s.unpaused(); err != nil || se == nil {
		return err
	}
	images := make(chan keystrokes, 1)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		defer close(images)
		image, _ := receive[keystrokes](c) // After an error there is no image.
		images <- image
	}()
	path, err := se.process.OfferImage(s.ctx, func(untrusted []string) []byte {
		_ = send(c, message{WantsImage: true, Untrusted: untrusted})
		return <-images
	})
	if err != nil {
		return err
	}
	if err := send(c, message{ImagePath: path}); err != nil {
		return err
	}
	select {
	case <-gone:
	case <-s.stopped:
	case <-time.After(clipboard.OfferTime + clipboard.ReadTimeout):
	}
	return nil
}
