package secret

import (
	"bytes"
	"errors"
	"io"
)

// maxUnheld is the longest start of a value that is let through before it is known what follows.
// Ordinary messages end in so few of its bytes by chance, and holding them could stall a conversation.
const maxUnheld = 3

// A swapReader swaps values in a stream, holding back only what may be the start of one.
type swapReader struct {
	src   io.Reader
	swaps []swap
	tail  []byte // the end of what was read, if a value starts so
	shown int    // how much of tail was let through
	ready bytes.Buffer
	err   error
}

func (r *swapReader) Read(p []byte) (int, error) {
	for r.ready.Len() == 0 && len(p) > 0 {
		if r.err != nil {
			return 0, r.err
		}
		var n int
		n, r.err = r.src.Read(p)
		data := p[:n]
		if len(r.tail) > 0 {
			r.tail = append(r.tail, data...)
			data = r.tail
		} else if at, _ := r.first(data); at < 0 && r.partial(data) == 0 {
			return n, r.err // nearly always, and with no copy
		}
		r.scan(data)
	}
	return r.ready.Read(p)
}

// scan moves data to ready and tail. Its first r.shown bytes are out already.
func (r *swapReader) scan(data []byte) {
	show := func(end int) {
		if end > r.shown {
			r.ready.Write(data[r.shown:end])
			r.shown = end
		}
	}
	done := 0
	for {
		at, s := r.first(data[done:])
		if at < 0 {
			break
		}
		at += done
		show(at)
		r.ready.Write(s.to[min(r.shown-at, len(s.to)):])
		done = at + len(s.from)
		r.shown = done
	}
	start := len(data) - r.partial(data[done:])
	if len(data)-start <= maxUnheld || errors.Is(r.err, io.EOF) {
		show(len(data))
	}
	show(start)
	r.tail, r.shown = append(r.tail[:0], data[start:]...), r.shown-start
}

// first finds the earliest value in data, and the longest of those that start there.
func (r *swapReader) first(data []byte) (at int, found swap) {
	at = -1
	for _, s := range r.swaps {
		window := data
		if at >= 0 {
			window = data[:min(at+len(s.from), len(data))]
		}
		if i := bytes.Index(window, s.from); i >= 0 && (i != at || len(s.from) > len(found.from)) {
			at, found = i, s
		}
	}
	return at, found
}

// partial returns the length of the longest end of data that a value starts with.
func (r *swapReader) partial(data []byte) int {
	longest := 0
	for _, s := range r.swaps {
		for n := min(len(s.from)-1, len(data)); n > longest; n-- {
			if bytes.HasSuffix(data, s.from[:n]) {
				longest = n
			}
		}
	}
	return longest
}
