package replica

import (
	"cmp"
	"fmt"
	"io"
	"sync"
)

// buffers saves allocating a buffer for each file that is copied.
var buffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

// copyBuffered is io.Copy in writes of at most maxChunk.
func copyBuffered(to io.Writer, from io.Reader) (int64, error) {
	buffer, _ := buffers.Get().(*[maxChunk]byte)
	defer buffers.Put(buffer)
	// The wrappers hide any ReadFrom or WriteTo, which would make a buffer after all.
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buffer[:])
}

// chunkWriter sends each write as one chunk.
type chunkWriter struct{ *wire }

func (out chunkWriter) Write(chunk []byte) (int, error) {
	out.putCount(len(chunk))
	out.putBytes(chunk)
	return len(chunk), out.err
}

// putContent sends the content of a path in chunks, then an empty chunk, and then whether it could be read in full.
func (w *wire) putContent(s *side, path string, pathKind kind) {
	content, err := s.openContent(path, pathKind)
	if err != nil {
		err = fmt.Errorf("%w: %w", errChanged, err)
	} else {
		_, err = copyBuffered(chunkWriter{w}, content)
		content.Close()
	}
	w.putCount(0)
	w.putOutcome(err)
}

// chunkReader reads what putContent sent.
type chunkReader struct {
	*wire
	// bytesLeft counts down the bytes that may still come.
	bytesLeft *int64
	chunkLeft int
	end       error
}

func (in *chunkReader) Read(b []byte) (int, error) {
	if in.chunkLeft == 0 && in.end == nil {
		in.startChunk()
	}
	n := min(len(b), in.chunkLeft)
	in.readBytes(b[:n])
	in.chunkLeft -= n
	if in.err != nil {
		// The end of the stream must not look like the end of the file.
		return 0, remoteError{text: in.err.Error()}
	}
	return n, in.end
}

// startChunk reads the size of the next chunk. An empty chunk ends the content, and is followed by the outcome.
func (in *chunkReader) startChunk() {
	in.chunkLeft = in.readCount(maxChunk)
	if in.chunkLeft == 0 {
		in.end = cmp.Or(in.readOutcome(), io.EOF)
		return
	}
	*in.bytesLeft -= int64(in.chunkLeft)
	if *in.bytesLeft < 0 {
		in.fail(fmt.Errorf("over %d GiB have changed", maxFetched>>30))
	}
}

// applyNext applies a change with the content that comes next on the wire, and skips whatever is left of that content.
func (w *wire) applyNext(to writer, update change, bytesLeft *int64) (version, error) {
	if !update.hasContent() {
		return to.apply(update, nil)
	}
	content := &chunkReader{wire: w, bytesLeft: bytesLeft}
	now, err := to.apply(update, content)
	_, _ = io.Copy(io.Discard, content) // Any error is in w.err, or apply has returned it.
	return now, err
}

// skipNext reads past the content of a change.
func (w *wire) skipNext(update change, bytesLeft *int64) {
	if update.hasContent() {
		_, _ = io.Copy(io.Discard, &chunkReader{wire: w, bytesLeft: bytesLeft}) // Any error is in w.err.
	}
}
