package paddock

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/audit"
)

// An Event is one line of a sandbox's audit log. No secret's value is in it.
type Event struct {
	Time time.Time
	// Kind says what happened, such as "command", "exit", "connection", "request", "guard" or "approval". More may be added.
	Kind string
	// Verdict, for traffic, is "allowed", "refused" or "failed".
	Verdict string
	Host    string
	Port    int
	// Path is that of a request or of a guarded file, and Args are a command's.
	Path string
	Args []string
	// Text says all that the log has of it, in one line that is safe to print on a terminal.
	Text string
}

// Events yields what the sandbox's log holds from since on, oldest first: that of all its users, whether
// it is running or not. An event takes about 10 milliseconds to get there. An error is the last thing yielded.
func (c *Config) Events(since time.Time) iter.Seq2[Event, error] {
	return c.events(since, (*audit.Reader).Each)
}

// Follow is like [Config.Events], but waits for more until ctx ends.
func (c *Config) Follow(ctx context.Context, since time.Time) iter.Seq2[Event, error] {
	return c.events(since, func(r *audit.Reader, visit func(audit.Line) error) error { return r.Follow(ctx, visit) })
}

func (c *Config) events(since time.Time, read func(*audit.Reader, func(audit.Line) error) error) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		enough := errors.New("the caller has seen enough")
		reader, err := c.log()
		if err == nil {
			defer reader.Close()
			err = read(reader, func(l audit.Line) error {
				// The log keeps milliseconds.
				if l.Damaged || l.Time.Before(since.Truncate(time.Millisecond)) {
					return nil
				}
				if !yield(Event{l.Time, string(l.Kind), string(l.Verdict), l.Host, int(l.Port), l.Path, l.Argv, l.Label() + " " + l.Detail()}, nil) {
					return enough
				}
				return nil
			})
		}
		if err != nil && !errors.Is(err, enough) {
			yield(Event{}, public(err))
		}
	}
}

func (c *Config) log() (*audit.Reader, error) {
	opener, err := c.opener()
	if err != nil {
		return nil, err
	}
	who, err := opener.Identify()
	if err != nil {
		return nil, err
	}
	box, err := who.Open(opener.Store)
	return audit.NewReader(box.Dir), err
}
