package checkpoint

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// ShowProgress shows a count of processed paths on stderr until stop is called. It prints nothing during the first
// second, or if stderr is not a terminal.
func (s *Store) ShowProgress(doing string) (stop func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	const erase = "\r\x1b[K"
	done, before := make(chan struct{}), s.progress.Load()
	var showing sync.WaitGroup
	showing.Go(func() {
		for wait := time.Second; ; wait = time.Second / 4 {
			select {
			case <-time.After(wait):
				fmt.Fprintf(os.Stderr, "%spaddock: %s (%d steps)", erase, doing, s.progress.Load()-before)
			case <-done:
				if wait < time.Second {
					fmt.Fprint(os.Stderr, erase)
				}
				return
			}
		}
	})
	return func() { close(done); showing.Wait() }
}
