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
	// maxKept limits how much of one command's output is kept. The end of a longer output is still shown.
	maxKept = 16 << 20
	// maxSpills is how many output files stay in the sandbox's /tmp, which uses memory. The oldest is removed first.
	maxSpills = 8
	// A long output is shortened to its first headSize and its last tailSize bytes.
	headSize = pageSize / 3
	tailSize = pageSize - headSize
)

// A commandOutput collects what a command prints, in bounded memory.
type commandOutput struct {
	// kept holds the first maxKept bytes, and tail at least the last tailSize.
	kept, tail []byte
	// size counts all bytes that were written.
	size int64
}

func (o *commandOutput) Write(data []byte) (int, error) {
	o.size += int64(len(data))
	o.kept = append(o.kept, data[:min(len(data), maxKept-len(o.kept))]...)
	o.tail = append(o.tail, data...)
	if len(o.tail) > 4*tailSize {
		// The few extra bytes let render start the tail at the beginning of a character.
		o.tail = append(o.tail[:0], o.tail[len(o.tail)-tailSize-utf8.UTFMax:]...)
	}
	return len(data), nil
}

// render returns the text to show the model. If the output is too long, it leaves out the middle, and calls spill to
// save the output in a file.
func (o *commandOutput) render(spill func([]byte) (path string, err error)) string {
	if o.size <= pageSize {
		return validUTF8(o.kept)
	}
	head := o.kept[:runeStart(o.kept, headSize)]
	tail := o.tail[runeStart(o.tail, len(o.tail)-tailSize):]
	path, err := spill(o.kept)
	where := fmt.Sprintf("read_file has them in %s, from offset %d", path, len(head))
	if err != nil {
		where = fmt.Sprintf("they could not be kept: %v", err)
	} else if o.size > maxKept {
		where += fmt.Sprintf(", up to the first %d MiB", maxKept>>20)
	}
	omitted := o.size - int64(len(head)+len(tail))
	return fmt.Sprintf("%s\n[%d bytes are left out here; %s]\n%s", validUTF8(head), omitted, where, validUTF8(tail))
}

func newID() string { return rand.Text()[:8] }

func (s *session) spillPath(n int64) string {
	return fmt.Sprintf("/tmp/paddock-output-%s-%d.txt", s.id, n)
}

// notRecursive tells Remove to delete a single file, and not a tree.
const notRecursive = false

// spill saves an output in a file, and returns its path. The file is inside the sandbox, so nothing is written on the
// host, and read_file needs no special case for it.
func (s *session) spill(ctx context.Context, box *lease.Box, all []byte) (string, error) {
	files := box.Files(s.opener.Notify)
	n := s.spills.Add(1)
	if n > maxSpills {
		_ = files.Remove(ctx, s.spillPath(n-maxSpills), notRecursive) // The model may have removed the file already.
	}
	return s.spillPath(n), files.Write(ctx, s.spillPath(n), all, 0o600)
}

// removeSpills deletes this session's output files. In a sandbox that stays up, they would otherwise use memory for
// good.
func (s *session) removeSpills(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	for n := s.spills.Load(); n > max(0, s.spills.Load()-maxSpills); n-- {
		_ = s.box.Files(s.opener.Notify).Remove(ctx, s.spillPath(n), notRecursive) // The model may have removed the file already.
	}
}
