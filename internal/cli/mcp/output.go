package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/paddock-sandbox/paddock/internal/sandbox/lease"
)

const (
	// maxKept bounds what is kept of one output. Its end is shown all the same.
	maxKept = 16 << 20
	// maxSpills is how many outputs stay in the sandbox's /tmp, which is memory. The oldest goes.
	maxSpills = 8
	// Of a long output, a result has so much of the start and of the end.
	headSize, tailSize = page / 3, page - page/3
)

// output collects what a command prints.
type output struct {
	kept, tail []byte
	size       int64
}

func (o *output) Write(data []byte) (int, error) {
	o.size += int64(len(data))
	o.kept = append(o.kept, data[:min(len(data), maxKept-len(o.kept))]...)
	if o.tail = append(o.tail, data...); len(o.tail) > 4*tailSize {
		o.tail = append(o.tail[:0], o.tail[len(o.tail)-tailSize-utf8.UTFMax:]...)
	}
	return len(data), nil
}

// cut returns what the model is shown. If that is not all, it has spill put the output in a file.
func (o *output) cut(spill func([]byte) (path string, err error)) string {
	if o.size <= page {
		return valid(o.kept)
	}
	head, tail := o.kept[:boundary(o.kept, headSize)], o.tail[boundary(o.tail, len(o.tail)-tailSize):]
	var where string
	if path, err := spill(o.kept); err != nil {
		where = fmt.Sprintf("they could not be kept: %v", err)
	} else if where = fmt.Sprintf("read_file has them in %s, from offset %d", path, len(head)); o.size > maxKept {
		where += fmt.Sprintf(", up to the first %d MiB", maxKept>>20)
	}
	return fmt.Sprintf("%s\n[%d bytes are left out here; %s]\n%s", valid(head), o.size-int64(len(head)+len(tail)), where, valid(tail))
}

func newID() string { return rand.Text()[:8] }

func (s *session) spillPath(n int64) string {
	return fmt.Sprintf("/tmp/paddock-output-%s-%d.txt", s.id, n)
}

// spill writes inside the sandbox, so the host gains no file and read_file needs no exception.
func (s *session) spill(ctx context.Context, box *lease.Box, all []byte) (string, error) {
	files, n := box.Files(s.opener.Notify), s.spills.Add(1)
	if n > maxSpills {
		_ = files.Remove(ctx, s.spillPath(n-maxSpills), false) // the model may have done so
	}
	return s.spillPath(n), files.Write(ctx, s.spillPath(n), all, 0o600)
}

// removeSpills is for a sandbox that stays up, where they would take memory for good.
func (s *session) removeSpills(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	for n := s.spills.Load(); n > max(0, s.spills.Load()-maxSpills); n-- {
		_ = s.box.Files(s.opener.Notify).Remove(ctx, s.spillPath(n), false) // as above
	}
}
