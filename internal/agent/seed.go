package agent

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// maxSettings limits a settings file that is read for seeding. Claude Code's reaches a few megabytes.
const maxSettings = 32 << 20

var errLinked = errors.New("behind a link")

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
			notices = append(notices, fmt.Sprintf("the agent may ask its first-run questions: ~/%s in the sandbox: %s", file, msg.Escape(err.Error())))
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
	case errors.Is(err, safefs.ErrIrregular), errors.Is(err, errDamaged):
		aside := file + ".damaged-" + rand.Text()[:8]
		if err := home.Rename(file, aside); err != nil {
			return nil, fmt.Errorf("cannot be moved aside: %w", err)
		}
		notices = append(notices, fmt.Sprintf("~/%s in the sandbox is %v; it is kept as ~/%s", file, err, aside))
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
	if err := safefs.ReplaceFile(home, file, doc.text); err != nil {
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
		return nil, safefs.ErrIrregular
	}
	return safefs.ReadFile(home.OpenFile, name, limit)
}
