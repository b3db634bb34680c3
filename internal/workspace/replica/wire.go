package replica

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// protocol is the version of the wire format. It changes whenever two builds could misread each other. A pod of the first
// release speaks version 1, which has no times and only the first three requests. That is enough to fetch its work.
const protocol = 2

// These are the requests that the host sends. Those up to opCreate continue with a tree's name and scope.
const (
	opList     = iota + 1 // list a tree, as far as it differs from the host's buckets
	opFetch               // send the content of some paths
	opStore               // apply changes
	opChanges             // list what has changed since the last listing
	opCreate              // create a tree's directory
	opAwait               // report whenever a tree may have changed
	opRemember            // store the listings for the next sandbox
	lastOp     = opRemember
)

const (
	maxChunk = 64 << 10
	maxError = 512
	// bucketSize is how many paths share a digest, and are listed again when one of them has changed.
	bucketSize = 32
)

var errMalformed = errors.New("the data is garbled")

// A wire reads and writes the values of the protocol and of a stored base. After its first error it does nothing, and
// every value that it reads is zero.
type wire struct {
	reader *bufio.Reader
	writer *bufio.Writer
	err    error
	// protocol is the other end's version, or the format of a stored base.
	protocol int
}

func newWire(r io.Reader, w io.Writer) *wire {
	return &wire{reader: bufio.NewReaderSize(r, maxChunk), writer: bufio.NewWriterSize(w, maxChunk), protocol: protocol}
}

func (w *wire) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// atEnd waits for more input, and reports whether none will come.
func (w *wire) atEnd() bool {
	_, err := w.reader.Peek(1)
	return err != nil
}

func (w *wire) flush() error {
	w.fail(w.writer.Flush())
	return w.err
}

func (w *wire) putBytes(b []byte) {
	if w.err == nil {
		_, w.err = w.writer.Write(b)
	}
}

func (w *wire) readBytes(b []byte) {
	if w.err == nil {
		_, w.err = io.ReadFull(w.reader, b)
	}
}

func (w *wire) putNumber(n uint64) { w.putBytes(binary.AppendUvarint(w.writer.AvailableBuffer(), n)) }

func (w *wire) readNumber(limit uint64) (n uint64) {
	if w.err == nil {
		n, w.err = binary.ReadUvarint(w.reader)
	}
	if n > limit {
		w.fail(errMalformed)
	}
	if w.err != nil {
		return 0
	}
	return n
}

func (w *wire) putCount(n int) { w.putNumber(uint64(n)) }

func (w *wire) readCount(limit int) int { return int(w.readNumber(uint64(limit))) }

func (w *wire) putFlag(set bool) {
	if set {
		w.putNumber(1)
	} else {
		w.putNumber(0)
	}
}

func (w *wire) readFlag() bool { return w.readNumber(1) == 1 }

func (w *wire) putText(s string) {
	w.putCount(len(s))
	w.putBytes([]byte(s))
}

func (w *wire) readText(limit int) string {
	b := make([]byte, w.readCount(limit))
	w.readBytes(b)
	return string(b)
}

func (w *wire) readPath() string {
	path := w.readText(maxPath)
	if !validPath(path) {
		w.fail(errMalformed)
	}
	return path
}

func (w *wire) putVersion(v version) {
	w.putNumber(uint64(v.kind))
	if v.kind == kindFile || v.kind == kindSymlink {
		w.putNumber(uint64(v.mode))
		w.putBytes(v.sum[:])
	}
	switch v.kind {
	case kindFile:
		w.putNumber(uint64(v.mtime))
	case kindDir:
		w.putNumber(uint64(v.mode))
	}
}

func (w *wire) readVersion() (v version) {
	v.kind = kind(w.readNumber(uint64(numKinds - 1)))
	if v.kind == kindFile || v.kind == kindSymlink {
		v.mode = uint16(w.readNumber(0o777))
		w.readBytes(v.sum[:])
	}
	if w.protocol > 1 && v.kind == kindFile {
		v.mtime = int64(w.readNumber(math.MaxUint64))
	} else if w.protocol > 1 && v.kind == kindDir {
		v.mode = uint16(w.readNumber(0o777))
	}
	return v
}

func (w *wire) putPaths(paths pathSet) {
	w.putCount(len(paths))
	for path := range paths {
		w.putText(path)
	}
}

func (w *wire) readPaths() pathSet {
	paths := pathSet{}
	for n := w.readCount(maxEntries); n > 0 && w.err == nil; n-- {
		paths[w.readPath()] = true
	}
	return paths
}

func (w *wire) putScope(s scope) {
	w.putText(s.onlyName)
	w.putText(s.ignores)
	w.putFlag(s.project)
	w.putFlag(s.isGitDir)
	w.putPaths(s.tracked)
	if w.protocol > 1 {
		w.putCount(int(s.carries))
		w.putPaths(s.own)
	}
}

func (w *wire) readScope() scope {
	return scope{
		onlyName: w.readText(maxPath), ignores: w.readText(4 * maxText), project: w.readFlag(), isGitDir: w.readFlag(), tracked: w.readPaths(),
		carries: Carrying(w.readCount(int(NoDependencies))), own: w.readPaths(),
	}
}

// A remoteError is an error that the other end has sent. Its text is hostile.
type remoteError struct {
	text    string
	changed bool
}

func (e remoteError) Error() string { return e.text }

func (e remoteError) Is(target error) bool { return e.changed && target == errChanged }

// putOutcome sends whether an operation has failed, and if so, why.
func (w *wire) putOutcome(err error) {
	w.putFlag(err != nil)
	if err != nil {
		w.putFlag(errors.Is(err, errChanged))
		w.putText(err.Error()[:min(len(err.Error()), maxError)])
	}
}

func (w *wire) readOutcome() error {
	if w.readFlag() {
		return remoteError{changed: w.readFlag(), text: w.readText(maxError)}
	}
	return w.err
}
