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

// baseFormat is the first byte of a stored base. Format 1 continues with a count and that many records. Format 2 has no
// count, and its records include times. Records are appended to it, and a later one replaces an earlier one.
const baseFormat = 2

var errNewerBase = errors.New("it was written by a newer paddock")

// A pair holds what each side had at a path when the path was last synced.
type pair struct {
	host, sandbox version
	// stamp, unless it is zero, is the stamp that the host's file has while it holds the host version.
	stamp stamp
}

// A base holds the pairs of one tree, and stores them in a file.
type base struct {
	pairs map[string]pair
	file  string
	// unsaved holds the paths that have changed since the last save.
	unsaved pathSet
	// records counts the records in the file. It is 0 if nothing can be appended to the file.
	records int
}

func loadBase(path string) (*base, error) {
	loaded := &base{pairs: map[string]pair{}, file: path, unsaved: pathSet{}}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return loaded, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	loaded.records, err = readPairs(file, loaded.store)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return loaded, nil
}

// readPairs calls found for each record. It returns the number of records, or 0 if no more may be appended to the file.
// If the file is damaged, the records before the damage are kept. That is safe, because where the base has no record, a
// difference counts as a conflict and nothing is removed.
func readPairs(from io.Reader, found func(string, pair)) (records int, err error) {
	codec := newWire(from, nil)
	codec.protocol = codec.readCount(math.MaxUint8)
	if codec.protocol > baseFormat {
		return 0, errNewerBase
	}
	if codec.protocol < baseFormat {
		codec.readCount(math.MaxInt32)
	}
	for ; codec.err == nil && !codec.atEnd(); records++ {
		path, both := codec.readPath(), pair{host: codec.readVersion()}
		both.sandbox = both.host
		if codec.readFlag() {
			both.sandbox = codec.readVersion()
		}
		for _, field := range both.stamp.fields() {
			*field = codec.readNumber(math.MaxUint64)
		}
		if codec.err == nil {
			found(path, both)
		}
	}
	if codec.err != nil || codec.protocol < baseFormat {
		return 0, nil
	}
	return records, nil
}

func (w *wire) putPair(path string, p pair) {
	w.putText(path)
	w.putVersion(p.host)
	w.putFlag(p.sandbox != p.host)
	if p.sandbox != p.host {
		w.putVersion(p.sandbox)
	}
	for _, field := range p.stamp.fields() {
		w.putNumber(*field)
	}
}

func (b *base) store(path string, p pair) {
	if p.host.kind == kindAbsent && p.sandbox.kind == kindAbsent {
		delete(b.pairs, path)
	} else {
		b.pairs[path] = p
	}
}

func (b *base) set(path string, onHost, inSandbox version) {
	if was := b.pairs[path]; was.host != onHost || was.sandbox != inSandbox {
		b.store(path, pair{host: onHost, sandbox: inSandbox})
		b.unsaved[path] = true
	}
}

// setStamp records the stamp of the host's file, if that file is the base's version. The next start then need not read it.
func (b *base) setStamp(path string, e entry) {
	if p := b.pairs[path]; e.kind == kindFile && e.version == p.host && e.stamp != p.stamp {
		p.stamp = e.stamp
		b.pairs[path] = p
		b.unsaved[path] = true
	}
}

// save appends the changed records. It rewrites the whole file once half of its records are outdated.
func (b *base) save() (err error) {
	if len(b.unsaved) == 0 {
		return nil
	}
	var data bytes.Buffer
	codec := newWire(nil, &data)
	if b.records == 0 || b.records > 2*len(b.pairs) {
		codec.putNumber(baseFormat)
		for path, both := range b.pairs {
			codec.putPair(path, both)
		}
		err = errors.Join(codec.flush(), safefs.WriteCache(b.file, data.Bytes()))
		b.records = len(b.pairs)
	} else {
		for path := range b.unsaved {
			codec.putPair(path, b.pairs[path])
		}
		err = errors.Join(codec.flush(), appendTo(b.file, data.Bytes()))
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
