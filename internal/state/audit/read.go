package audit

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

// pollInterval is how often Follow checks for new lines.
const pollInterval = 50 * time.Millisecond

// A Line is one line of a log. Nothing in it is checked or escaped: the file may have been edited.
type Line struct {
	// Record is zero if the line is Damaged.
	Record
	Damaged bool
	// Text is the line without its newline. It is valid until the next line is read.
	Text []byte
}

// A Reader reads a log line by line, across its files, while other processes write and rotate it. It holds one open
// file and one buffer. A log that does not exist yet reads as empty.
type Reader struct {
	chain  chain
	number int64
	file   *os.File
	lines  scanner
}

// NewReader returns a Reader at the start of the log of the sandbox in dir.
func NewReader(dir string) *Reader { return &Reader{chain: chainIn(dir)} }

// Close releases the file.
func (r *Reader) Close() {
	if r.file != nil {
		r.file.Close()
	}
}

// switchToFile moves to the start of a file. If rotation has removed that file, r.file is nil and the file reads as
// empty.
func (r *Reader) switchToFile(number int64) error {
	r.Close()
	var err error
	r.file, err = openFile(r.chain.path(number), os.O_RDONLY)
	r.number = number
	r.lines = scanner{file: r.file, buffer: r.lines.buffer}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// SeekLast moves to where the last count lines begin. It reads only the files that hold them.
func (r *Reader) SeekLast(count int) error {
	files, err := r.chain.files()
	if err != nil {
		return err
	}
	for _, number := range slices.Backward(files) {
		if err := r.switchToFile(number); err != nil || r.file == nil {
			return err
		}
		starts := []int64{0}
		for range r.lines.all() {
			starts = append(starts, r.lines.offset)
			starts = starts[max(0, len(starts)-1-count):]
		}
		r.lines.offset = starts[0]
		count -= len(starts) - 1
		if count <= 0 || r.lines.err != nil {
			break
		}
	}
	return r.lines.err
}

// Each calls visit for every line up to the current end of the log, and stops at the first error.
func (r *Reader) Each(visit func(Line) error) error {
	for {
		// The files are listed before the current one is read. If a later file exists by then, the current one is
		// complete.
		files, err := r.chain.files()
		if err != nil {
			return err
		}
		if err := r.readCurrentFile(visit); err != nil {
			return err
		}
		next, _ := slices.BinarySearch(files, r.number+1)
		if next == len(files) {
			return nil
		}
		if err := r.switchToFile(files[next]); err != nil {
			return err
		}
	}
}

func (r *Reader) readCurrentFile(visit func(Line) error) error {
	if r.file == nil {
		return nil
	}
	for raw := range r.lines.all() {
		line := Line{Text: raw[:len(raw)-1]}
		err := json.Unmarshal(raw, &line.Record)
		if line.Version > version {
			return newerError()
		}
		if err != nil || line.Version < 1 {
			line.Record, line.Damaged = Record{}, true
		}
		if err := visit(line); err != nil {
			return err
		}
	}
	return r.lines.err
}

// Follow is like Each, but waits for more lines until ctx ends. Then it returns nil.
func (r *Reader) Follow(ctx context.Context, visit func(Line) error) error {
	for {
		if err := r.Each(visit); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollInterval):
		}
	}
}
