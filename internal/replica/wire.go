package replica

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// protocol changes whenever two builds could misread each other.
const protocol = 1

// The requests. Each names a tree and gives its scope.
const (
	opList = iota + 1
	opFetch
	opStore
)

// How a scope treats git's ignore files. The first release knows only the first two, and is asked for no other.
const (
	noProject = iota
	projectWithoutIgnored
	projectWithIgnored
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
}

func newWire(r io.Reader, w io.Writer) *wire {
	return &wire{r: bufio.NewReaderSize(r, maxChunk), w: bufio.NewWriterSize(w, maxChunk)}
}

func (w *wire) fail(err error) {
	if w.err == nil {
		w.err = err
	}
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
	if w.putNumber(uint64(v.kind)); v.kind == file || v.kind == symlink {
		w.putNumber(uint64(v.mode))
		w.putBytes(v.sum[:])
	}
}

func (w *wire) version() (v version) {
	if v.kind = kind(w.number(uint64(kinds - 1))); v.kind == file || v.kind == symlink {
		v.mode = uint16(w.number(0o777))
		w.bytes(v.sum[:])
	}
	return v
}

func (w *wire) putScope(s scope) {
	w.putText(s.only)
	w.putText(s.ignores)
	switch {
	case !s.project:
		w.putCount(noProject)
	case s.carriesIgnored:
		w.putCount(projectWithIgnored)
	default:
		w.putCount(projectWithoutIgnored)
	}
	w.putFlag(s.git)
	w.putCount(len(s.tracked))
	for path := range s.tracked {
		w.putText(path)
	}
}

func (w *wire) scope() scope {
	s := scope{only: w.text(maxPath), ignores: w.text(4 * maxText), tracked: map[string]bool{}}
	project := w.count(projectWithIgnored)
	s.project, s.carriesIgnored, s.git = project != noProject, project == projectWithIgnored, w.flag()
	for n := w.count(maxEntries); n > 0 && w.err == nil; n-- {
		s.tracked[w.path()] = true
	}
	return s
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

// putContent sends what a path holds, in chunks, and then whether that was all of it.
func (w *wire) putContent(s *side, path string, k kind, chunk []byte) {
	content, err := s.content(path, k)
	if err != nil {
		err = fmt.Errorf("%w: %w", errMoved, err)
	} else {
		defer content.Close()
	}
	for err == nil && w.err == nil {
		var n int
		if n, err = content.Read(chunk); n > 0 {
			w.putCount(n)
			w.putBytes(chunk[:n])
		}
	}
	if w.putCount(0); errors.Is(err, io.EOF) {
		err = nil
	}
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

// buckets sums up a listing in parts, so that only the parts that differ need be sent.
type buckets []digest

func (w *wire) buckets() buckets {
	b := make(buckets, max(w.count(maxEntries), 1))
	for i := range b {
		w.bytes(b[i][:])
	}
	return b
}

func (b buckets) empty() bool {
	return !slices.ContainsFunc(b, func(sum digest) bool { return sum != digest{} })
}

func (b buckets) of(path string) int {
	h := uint32(2166136261) // FNV-1a
	for i := range len(path) {
		h = (h ^ uint32(path[i])) * 16777619
	}
	return int(h % uint32(len(b)))
}

func sumUp(l listing, n int) buckets {
	b := make(buckets, n)
	var record []byte
	for path, e := range l {
		record = append(append(append(record[:0], byte(e.kind), byte(e.mode), byte(e.mode>>8)), e.sum[:]...), path...)
		sum := &b[b.of(path)]
		for i, c := range sha256.Sum256(record) {
			sum[i] ^= c
		}
	}
	return b
}
