package agent

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/text"
)

// maxSettings limits a settings file that is read for seeding. Claude Code's reaches a few megabytes.
const maxSettings = 32 << 20

var (
	errNotRegular = errors.New("is not a plain file")
	errTooBig     = errors.New("is too big")
	errLinked     = errors.New("is behind a link")
)

// A seed is a value that a JSON file in the private home gets if it has none of its own.
type seed struct {
	file  string   // relative to the home
	at    []string // the names that lead to the value
	value string   // JSON
	how   seeding
	// ifOther is the notice for a file that has another value.
	ifOther string
}

type seeding uint8

const (
	_ seeding = iota // the usual way, which fills a gap and no more
	// overFalse also replaces false, for a mark that the agent writes by itself to mean "not asked yet".
	overFalse
	// member adds the value to a list.
	member
)

// plant applies seeds and returns notices. The sandbox controls these files, so no state of theirs stops a start.
func plant(home *os.Root, seeds []seed) (notices []string) {
	var files []string
	for _, s := range seeds {
		if !slices.Contains(files, s.file) {
			files = append(files, s.file)
		}
	}
	for _, file := range files {
		own := slices.DeleteFunc(slices.Clone(seeds), func(s seed) bool { return s.file != file })
		said, err := plantFile(home, file, own)
		notices = append(notices, said...)
		if err != nil {
			notices = append(notices, fmt.Sprintf("the agent may ask its first-run questions: ~/%s in the sandbox %s", file, text.Escape(err.Error())))
		}
	}
	return notices
}

func plantFile(home *os.Root, file string, seeds []seed) (notices []string, err error) {
	old, err := readPrivate(home, file, maxSettings)
	var doc document
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		doc, err = parseDocument(old)
	}
	switch {
	// The agent could not start with these either. A link or a big file may be what the user wants.
	case errors.Is(err, errNotRegular), errors.Is(err, errDamaged):
		aside := file + ".damaged-" + rand.Text()[:8]
		if err := home.Rename(file, aside); err != nil {
			return nil, fmt.Errorf("cannot be moved aside: %w", err)
		}
		notices = append(notices, fmt.Sprintf("~/%s in the sandbox %v; it is kept as ~/%s", file, err, aside))
		doc = emptyDocument()
	case err != nil:
		return nil, err
	}
	for _, s := range seeds {
		if !doc.seed(s) && s.ifOther != "" {
			notices = append(notices, s.ifOther)
		}
	}
	if bytes.Equal(doc.text, old) {
		return notices, nil
	}
	if err := replace(home, file, doc.text); err != nil {
		return notices, fmt.Errorf("cannot be written: %w", err)
	}
	return notices, nil
}

// lstatPrivate describes name, and refuses a link anywhere in it.
// Should one appear afterwards, the root still keeps it from leading out.
func lstatPrivate(home *os.Root, name string) (info fs.FileInfo, err error) {
	var prefix string
	for part := range strings.SplitSeq(name, "/") {
		prefix = path.Join(prefix, part)
		if info, err = home.Lstat(prefix); err != nil {
			return nil, err
		}
		if info.Mode()&fs.ModeSymlink != 0 {
			return nil, errLinked
		}
	}
	return info, nil
}

func readPrivate(home *os.Root, name string, limit int64) ([]byte, error) {
	info, err := lstatPrivate(home, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errNotRegular
	}
	return readPlain(home.OpenFile, name, limit)
}

// readPlain reads a regular file, and does not wait on a FIFO that has taken its place.
func readPlain(open func(string, int, fs.FileMode) (*os.File, error), name string, limit int64) ([]byte, error) {
	f, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errNotRegular
	case info.Size() > limit:
		return nil, errTooBig
	}
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, errTooBig
	}
	return data, err
}

// replace writes a file whole or not at all.
func replace(home *os.Root, name string, data []byte) error {
	if err := home.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	temp := name + ".new-" + rand.Text()[:8]
	f, err := home.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = home.Rename(temp, name)
	}
	if err != nil {
		_ = home.Remove(temp) // the first error is the one to report
	}
	return err
}
