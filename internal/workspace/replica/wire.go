package replica

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
)

// protocol changes whenever two builds could misread each other. A pod of the first release speaks 1, which has no times
// and only the first three requests. That is enough to fetch its work.
const protocol = 2

// The requests. Those up to opCreate name a tree and give its scope.
const (
	opList = iota + 1
	opFetch
	opStore
	opChanges
	opCreate
	opAwait
	opRemember
	lastOp = opRemember
)

const (
	maxChunk = 64 << 10
	maxError = 512
	// bucketSize is how many paths share a digest, and are listed again when one of them has changed.
	bucketSize = 32
)

var errGarbled = errors.New("the data is garbled")

// A wire reads and writes values. After its first error it does nothing, and every value is zero.
type wire struct {
	r   *bufio.Reader
	w   *bufio.Writer
	err error
	// protocol is the other end's, or the format of a stored base.
	protocol int
}

func newWire(r io.Reader, w io.Writer) *wire {
	return &wire{r: bufio.NewReaderSize(r, maxChunk), w: bufio.NewWriterSize(w, maxChunk), protocol: protocol}
}

func (w *wire) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// atEnd waits for more to read, and reports whether none will come.
func (w *wire) atEnd() bool {
	_, err := w.r.Peek(1)
	return err != nil
}

func (w *wire) flush() error {
	w.fail(w.w.Flush())
	return w.err
}

func (w *wire) putBytes(b []byte) {
	if w.err == nil {
		_, w.err = w.w.Write(b)
	}
}

func (w *wire) bytes(b []byte) {
	if w.err == nil {
		_, w.err = io.ReadFull(w.r, b)
	}
}

func (w *wire) putNumber(n uint64) { w.putBytes(binary.AppendUvarint(w.w.AvailableBuffer(), n)) }

func (w *wire) number(limit uint64) (n uint64) {
	if w.err == nil {
		n, w.err = binary.ReadUvarint(w.r)
	}
	if n > limit {
		w.fail(errGarbled)
	}
	if w.err != nil {
		return 0
	}
	return n
}

func (w *wire) putCount(n int)      { w.putNumber(uint64(n)) }
func (w *wire) count(limit int) int { return int(w.number(uint64(limit))) }

func (w *wire) putFlag(set bool) {
	if set {
		w.putNumber(1)
	} else {
		w.putNumber(0)
	}
}

func (w *wire) flag() bool { return w.number(1) == 1 }

func (w *wire) putText(s string) {
	w.putCount(len(s))
	w.putBytes([]byte(s))
}

func (w *wire) text(limit int) string {
	b := make([]byte, w.count(limit))
	w.bytes(b)
	return string(b)
}

func (w *wire) path() string {
	path := w.text(maxPath)
	if !validPath(path) {
		w.fail(errGarbled)
	}
	return path
}

func (w *wire) putVersion(v version) {
	w.putNumber(uint64(v.kind))
	if v.kind == file || v.kind == symlink {
		w.putNumber(uint64(v.mode))
		w.putBytes(v.sum[:])
	}
	switch v.kind {
	case file:
		w.putNumber(uint64(v.mtime))
	case directory:
		w.putNumber(uint64(v.mode))
	}
}

func (w *wire) version() (v version) {
	v.kind = kind(w.number(uint64(kinds - 1)))
	if v.kind == file || v.kind == symlink {
		v.mode = uint16(w.number(0o777))
		w.bytes(v.sum[:])
	}
	if w.protocol > 1 && v.kind == file {
		v.mtime = int64(w.number(math.MaxUint64))
	} else if w.protocol > 1 && v.kind == directory {
		v.mode = uint16(w.number(0o777))
	}
	return v
}

func (w *wire) putPaths(paths pathSet) {
	w.putCount(len(paths))
	for path := range paths {
		w.putText(path)
	}
}

func (w *wire) paths() pathSet {
	paths := pathSet{}
	for n := w.count(maxEntries); n > 0 && w.err == nil; n-- {
		paths[w.path()] = true
	}
	return paths
}

func (w *wire) putScope(s scope) {
	w.putText(s.only)
	w.putText(s.ignores)
	w.putFlag(s.project)
	w.putFlag(s.git)
	w.putPaths(s.tracked)
	if w.protocol > 1 {
		w.putCount(int(s.carries))
		w.putPaths(s.own)
	}
}

func (w *wire) scope() scope {
	return scope{
		only: w.text(maxPath), ignores: w.text(4 * maxText), project: w.flag(), git: w.flag(), tracked: w.paths(),
		carries: Carrying(w.count(int(NoDependencies))), own: w.paths(),
	}
}

// A failure is the other side's, and hostile text.
type failure struct {
	text  string
	moved bool
}

func (f failure) Error() string        { return f.text }
func (f failure) Is(target error) bool { return f.moved && target == errMoved }

func (w *wire) putOutcome(err error) {
	if w.putFlag(err != nil); err != nil {
		w.putFlag(errors.Is(err, errMoved))
		w.putText(err.Error()[:min(len(err.Error()), maxError)])
	}
}

func (w *wire) outcome() error {
	if w.flag() {
		return failure{moved: w.flag(), text: w.text(maxError)}
	}
	return w.err
}

// buffers spares the copying of each file a buffer of its own.
var buffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

// copyBuffered is io.Copy in writes of at most maxChunk.
func copyBuffered(to io.Writer, from io.Reader) (int64, error) {
	buffer, _ := buffers.Get().(*[maxChunk]byte)
	defer buffers.Put(buffer)
	// The wrappers hide any ReadFrom or WriteTo, which would make a buffer after all.
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer[:])
}

// outgoing sends each write as one chunk.
type outgoing struct{ *wire }

func (out outgoing) Write(chunk []byte) (int, error) {
	out.putCount(len(chunk))
	out.putBytes(chunk)
	return len(chunk), out.err
}

// putContent sends what a path holds, in chunks, and then whether that was all of it.
func (w *wire) putContent(s *side, path string, k kind) {
	content, err := s.content(path, k)
	if err != nil {
		err = fmt.Errorf("%w: %w", errMoved, err)
	} else {
		_, err = copyBuffered(outgoing{w}, content)
		content.Close()
	}
	w.putCount(0)
	w.putOutcome(err)
}

// incoming reads what putContent sent.
type incoming struct {
	*wire
	// room counts down the bytes that may still come.
	room *int64
	left int
	end  error
}

func (in *incoming) Read(b []byte) (int, error) {
	if in.left == 0 && in.end == nil {
		if in.left = in.count(maxChunk); in.left == 0 {
			if in.end = in.outcome(); in.end == nil {
				in.end = io.EOF
			}
		} else if *in.room -= int64(in.left); *in.room < 0 {
			in.fail(fmt.Errorf("over %d GiB have changed", maxBrought>>30))
		}
	}
	n := min(len(b), in.left)
	in.bytes(b[:n])
	if in.left -= n; in.err != nil {
		// A stream that ends must not look like a file that does.
		return 0, failure{text: in.err.Error()}
	}
	return n, in.end
}

// take makes a change with the content that comes next, and reads past whatever it leaves of that.
func (w *wire) take(to writer, c change, room *int64) (version, error) {
	if !c.hasContent() {
		return to.apply(c, nil)
	}
	content := &incoming{wire: w, room: room}
	now, err := to.apply(c, content)
	_, _ = io.Copy(io.Discard, content) // its errors are the wire's, or have been met
	return now, err
}

// skip reads past the content of a change.
func (w *wire) skip(c change, room *int64) {
	if c.hasContent() {
		_, _ = io.Copy(io.Discard, &incoming{wire: w, room: room}) // its errors are the wire's
	}
}
