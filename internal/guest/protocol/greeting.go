package protocol

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// ErrMismatch reports that the other end of the link is not a guest of this Version.
var ErrMismatch = errors.New("the guest does not match this paddock")

const (
	greetingPrefix = "paddock link "
	mismatchHint   = "use a Linux guest of the same release as this paddock"
)

// greeting returns the first bytes that a guest sends. Their form and length are the same in every version.
func greeting(version int) string { return fmt.Sprintf("%s%06d\n", greetingPrefix, version) }

// A greetingChecker checks the greeting during the first read, so that the host can send its first request without
// waiting for it.
type greetingChecker struct {
	io.ReadWriteCloser
	checked bool
}

func (g *greetingChecker) Read(into []byte) (int, error) {
	if !g.checked {
		expected := greeting(Version)
		got := make([]byte, len(expected))
		if _, err := io.ReadFull(g.ReadWriteCloser, got); err != nil {
			return 0, err
		}
		if string(got) != expected {
			return 0, mismatchError(string(got))
		}
		g.checked = true
	}
	return g.ReadWriteCloser.Read(into)
}

func mismatchError(got string) error {
	if version, ok := strings.CutPrefix(got, greetingPrefix); ok {
		version = msg.Escape(strings.TrimLeft(strings.TrimSpace(version), "0"))
		return msg.WithHint(fmt.Errorf("%w: it speaks version %s of the link, not %d", ErrMismatch, version, Version), mismatchHint)
	}
	return msg.WithHint(fmt.Errorf("%w: in place of its greeting came: %s", ErrMismatch, msg.Escape(got)), mismatchHint)
}
