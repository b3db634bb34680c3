package vm

import (
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// What is kept of a console, in memory, and what is shown of that.
const (
	maxConsole     = 16 << 10
	tailLines      = 25
	maxConsoleLine = 200
)

// A console keeps the end of what a machine and its hypervisor print.
type console struct {
	mu   sync.Mutex
	kept []byte
	over chan struct{}
}

// watch takes over socket.
func watch(socket io.ReadCloser) *console {
	c := &console{over: make(chan struct{})}
	go func() {
		defer close(c.over)
		defer socket.Close()
		_, _ = io.Copy(c, socket)
	}()
	return c
}

func (c *console) Write(output []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kept = append(c.kept, output...); len(c.kept) > 2*maxConsole {
		c.kept = slices.Clone(c.kept[len(c.kept)-maxConsole:])
	}
	return len(output), nil
}

// tail returns escaped lines for the user, after a moment for the last words of a machine that is ending.
func (c *console) tail() string {
	select {
	case <-c.over:
	case <-time.After(200 * time.Millisecond):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	lines := strings.FieldsFunc(string(c.kept), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return "the machine's console is empty"
	}
	shown := []string{"the machine's console ends:"}
	for _, line := range lines[max(len(lines)-tailLines, 0):] {
		shown = append(shown, msg.Escape(line[:min(len(line), maxConsoleLine)]))
	}
	return strings.Join(shown, "\n  ")
}
