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
	// maxNotes bounds the lines of each kind in one report, so that a flood of one kind hides no other.
	maxNotes = 10
	// maxNamed bounds the paths in one line.
	maxNamed = 6
)

// notes collects escaped lines for the user.
type notes struct {
	mu    sync.Mutex
	lines []string
	kinds map[string]int
	more  int
}

// add takes arguments that are escaped already. Lines with one format are of one kind.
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
		n.more++
	}
}

func (n *notes) take() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	lines := n.lines
	if n.more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more about the workspace; paddock diff and paddock restore list what changed", n.more))
	}
	n.lines, n.kinds, n.more = nil, nil, 0
	return lines
}

// describe returns an error's words, escaped, and without a path that the line has already.
func describe(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return msg.Escape(err.Error())
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// nameSome spells out the first few of paths.
func nameSome(paths []string) string {
	var names []string
	for _, path := range paths[:min(len(paths), maxNamed)] {
		names = append(names, msg.Quote(path))
	}
	if more := len(paths) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
