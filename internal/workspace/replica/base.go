package replica

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// baseFormat is the first byte of a stored base. Format 1 is a count and that many records. Format 2 has times in its
// records, and no count: later records are appended, and replace earlier ones.
const baseFormat = 2

var errNewer = errors.New("it was written by a newer paddock")

// A pair is what each side had when a path was last dealt with.
type pair struct {
	near, far version
	// stamp, unless zero, is that of the host's file while it is near.
	stamp stamp
}

// A base holds the pairs of a tree, and keeps them in a file.
type base struct {
	pairs map[string]pair
	file  string
	// unsaved has the paths that have changed since the last save.
	unsaved pathSet
	// records counts those in the file. It is 0 if nothing can be appended to that.
	records int
}

func loadBase(path string) (*base, error) {
	b := &base{pairs: map[string]pair{}, file: path, unsaved: pathSet{}}
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	b.records, err = readPairs(f, b.store)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return b, nil
}

// readPairs returns how many records there are, or 0 if none may follow them. It keeps those before any damage:
// where a base says nothing, a difference is a conflict and nothing is removed.
func readPairs(from io.Reader, found func(string, pair)) (records int, err error) {
	w := newWire(from, nil)
	w.protocol = w.count(math.MaxUint8)
	if w.protocol > baseFormat {
		return 0, errNewer
	} else if w.protocol < baseFormat {
		w.count(math.MaxInt32)
	}
	for ; w.err == nil && !w.atEnd(); records++ {
		path, p := w.path(), pair{near: w.version()}
		p.far = p.near
		if w.flag() {
			p.far = w.version()
		}
		for _, field := range p.stamp.fields() {
			*field = w.number(math.MaxUint64)
		}
		if w.err == nil {
			found(path, p)
		}
	}
	if w.err != nil || w.protocol < baseFormat {
		return 0, nil
	}
	return records, nil
}

func (w *wire) putPair(path string, p pair) {
	w.putText(path)
	w.putVersion(p.near)
	w.putFlag(p.far != p.near)
	if p.far != p.near {
		w.putVersion(p.far)
	}
	for _, field := range p.stamp.fields() {
		w.putNumber(*field)
	}
}

func (b *base) store(path string, p pair) {
	if p.near.kind == absent && p.far.kind == absent {
		delete(b.pairs, path)
	} else {
		b.pairs[path] = p
	}
}

func (b *base) set(path string, near, far version) {
	if was := b.pairs[path]; was.near != near || was.far != far {
		b.store(path, pair{near: near, far: far})
		b.unsaved[path] = true
	}
}

// setStamp notes the stamp of the host's file, if that is the base's version. The next start then need not read it.
func (b *base) setStamp(path string, e entry) {
	if p := b.pairs[path]; e.kind == file && e.version == p.near && e.stamp != p.stamp {
		p.stamp = e.stamp
		b.pairs[path], b.unsaved[path] = p, true
	}
}

// save appends what has changed. It writes the file anew once half of that would be outdated.
func (b *base) save() (err error) {
	if len(b.unsaved) == 0 {
		return nil
	}
	var data bytes.Buffer
	w := newWire(nil, &data)
	if b.records == 0 || b.records > 2*len(b.pairs) {
		w.putNumber(baseFormat)
		for path, p := range b.pairs {
			w.putPair(path, p)
		}
		err = errors.Join(w.flush(), safefs.WriteCache(b.file, data.Bytes()))
		b.records = len(b.pairs)
	} else {
		for path := range b.unsaved {
			w.putPair(path, b.pairs[path])
		}
		err = errors.Join(w.flush(), appendTo(b.file, data.Bytes()))
		b.records += len(b.unsaved)
	}
	if err != nil {
		b.records = 0
		return err
	}
	b.unsaved = pathSet{}
	return nil
}

func appendTo(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}
