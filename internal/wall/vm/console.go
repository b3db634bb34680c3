package vm

import (
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// These constants limit how much console output is kept in memory, and how much of that is shown.
const (
	maxConsole     = 16 << 10
	tailLines      = 25
	maxConsoleLine = 200
)

// A console keeps the most recent output of a machine and its hypervisor.
type console struct {
	mu   sync.Mutex
	data []byte
	done chan struct{}
}

// captureConsole reads socket in the background, and closes it at the end.
func captureConsole(socket io.ReadCloser) *console {
	c := &console{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer socket.Close()
		_, _ = io.Copy(c, socket)
	}()
	return c
}

func (c *console) Write(output []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.data = append(c.data, output...)
	if len(c.data) > 2*maxConsole {
		c.data = slices.Clone(c.data[len(c.data)-maxConsole:])
	}
	return len(output), nil
}

// tail returns the last lines of output, escaped for the user. It first waits a moment for the final output of a
// machine that is exiting.
func (c *console) tail() string {
	select {
	case <-c.done:
	case <-time.After(200 * time.Millisecond):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	lines := strings.FieldsFunc(string(c.data), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return "the machine's console is empty"
	}
	shown := []string{"the machine's console ends:"}
	for _, line := range lines[max(len(lines)-tailLines, 0):] {
		shown = append(shown, msg.Escape(line[:min(len(line), maxConsoleLine)]))
	}
	return strings.Join(shown, "\n  ")
}
