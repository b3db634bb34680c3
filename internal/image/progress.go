package image

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A counter is a writer that counts the bytes written to it.
type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// A countingReader counts the bytes that are read, and fails once its job is cancelled.
type countingReader struct {
	io.ReadCloser
	done      *counter
	cancelled func() error
}

func (c countingReader) Read(p []byte) (int, error) {
	if err := c.cancelled(); err != nil {
		return 0, err
	}
	n, err := c.ReadCloser.Read(p)
	c.done.Add(int64(n))
	return n, err
}

// A progress shows the state of a fetch on one line of the terminal. The line appears after a second, and is erased
// when stop is called.
type progress struct {
	step atomic.Pointer[step]
	done counter
	stop func()
}

// A step is one phase of a fetch. total is its size in bytes, or 0 if that is not known.
type step struct {
	activity string
	total    int64
}

// showProgress starts the display. It shows nothing if standard error is not a terminal.
func showProgress(name string) *progress {
	display := &progress{stop: func() {}}
	display.begin("waiting for another paddock", 0)
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil {
		return display
	}
	if width < 2 {
		width = 80
	}
	const erase = "\r\x1b[K"
	stopped := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for wait := time.Second; ; wait = time.Second / 4 {
			select {
			case <-time.After(wait):
				// The line is cut to the terminal's width, because a wrapped line could not be erased.
				fmt.Fprintf(os.Stderr, "%s%.*s", erase, width-1, "paddock: "+display.String()+": "+msg.Escape(name))
			case <-stopped:
				if wait < time.Second {
					fmt.Fprint(os.Stderr, erase)
				}
				return
			}
		}
	})
	display.stop = func() {
		close(stopped)
		showing.Wait()
	}
	return display
}

func (p *progress) begin(activity string, total int64) {
	p.done.Store(0)
	p.step.Store(&step{activity, total})
}

func (p *progress) String() string {
	current := p.step.Load()
	done := p.done.Load()
	switch {
	case current.total > 0:
		return fmt.Sprintf("%s, %s of %s", current.activity, Size(min(done, current.total)), Size(current.total))
	case done > 0:
		return fmt.Sprintf("%s, %s", current.activity, Size(done))
	default:
		return current.activity
	}
}

// A Size is a number of bytes.
type Size int64

func (s Size) String() string {
	switch {
	case s >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(s)/(1<<30))
	case s >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(s)/(1<<20))
	}
	return fmt.Sprintf("%d KiB", (s+1<<10-1)>>10)
}
