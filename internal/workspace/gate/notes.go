package gate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxNotes bounds the messages of each kind in one report, so that a flood of one kind does not hide the others.
	maxNotes = 10
	// maxNamed bounds the paths that one message names.
	maxNamed = 6
)

// notes collects escaped messages for the user. Its methods may be called from several goroutines.
type notes struct {
	mu    sync.Mutex
	lines []string
	// kinds counts the messages by their format string, and omitted counts those that were over the limit.
	kinds   map[string]int
	omitted int
}

// add formats a message and keeps it, unless it is a duplicate. The arguments must already be escaped.
func (n *notes) add(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.kinds == nil {
		n.kinds = map[string]int{}
	}
	switch {
	case slices.Contains(n.lines, line):
	case n.kinds[format] < maxNotes:
		n.kinds[format]++
		n.lines = append(n.lines, line)
	default:
		n.omitted++
	}
}

// drain returns the collected messages and forgets them.
func (n *notes) drain() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	lines := n.lines
	if n.omitted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more about the workspace; paddock diff and paddock restore list what changed", n.omitted))
	}
	n.lines, n.kinds, n.omitted = nil, nil, 0
	return lines
}

// errorText returns an error's text, escaped. For a system error it leaves out the path, which the message already names.
func errorText(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return msg.Escape(err.Error())
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// summarizePaths quotes the first few paths, and counts the rest.
func summarizePaths(paths []string) string {
	var names []string
	for _, path := range paths[:min(len(paths), maxNamed)] {
		names = append(names, msg.Quote(path))
	}
	if more := len(paths) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
