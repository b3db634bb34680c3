package protocol

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// ErrMismatch reports that what answers on the link is not a guest of this Version.
var ErrMismatch = errors.New("the guest does not match this paddock")

const (
	greetingPrefix = "paddock link "
	mismatchHint   = "use a Linux guest of the same release as this paddock"
)

// greeting is the first thing that a guest sends. Its form and length are the same in every version.
func greeting(version int) string { return fmt.Sprintf("%s%06d\n", greetingPrefix, version) }

// greeted checks the greeting on the first read, so that the host's first request does not wait for it.
type greeted struct {
	io.ReadWriteCloser
	heard bool
}

func (g *greeted) Read(into []byte) (int, error) {
	if !g.heard {
		want := greeting(Version)
		got := make([]byte, len(want))
		if _, err := io.ReadFull(g.ReadWriteCloser, got); err != nil {
			return 0, err
		}
		if g.heard = string(got) == want; !g.heard {
			return 0, mismatch(string(got))
		}
	}
	return g.ReadWriteCloser.Read(into)
}

func mismatch(got string) error {
	if version, ok := strings.CutPrefix(got, greetingPrefix); ok {
		version = msg.Escape(strings.TrimLeft(strings.TrimSpace(version), "0"))
		return msg.WithHint(fmt.Errorf("%w: it speaks version %s of the link, not %d", ErrMismatch, version, Version), mismatchHint)
	}
	return msg.WithHint(fmt.Errorf("%w: in place of its greeting came: %s", ErrMismatch, msg.Escape(got)), mismatchHint)
}
