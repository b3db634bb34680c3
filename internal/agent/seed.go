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

// A seed is an initial value for a JSON settings file in the private home. It is added only if the file has no value
// there.
type seed struct {
	file    string   // relative to the home
	keyPath []string // the names that lead to the value
	value   string   // JSON
	mode    seedMode
}

// A seedMode says how a seed treats a value that is already there.
type seedMode uint8

const (
	_ seedMode = iota // The default mode only adds a value that is missing.
	// replaceFalse also replaces false, which the agent writes on its own to mean "not asked yet".
	replaceFalse
	// addToList adds the value to an array.
	addToList
	// replaceAny replaces whatever is there.
	replaceAny
)

// applySeeds applies seeds to their files, and returns notices for the user. The sandbox controls these files, so a
// problem with one is only a notice, and never prevents a start.
func applySeeds(home *os.Root, seeds []seed) (notices []string) {
	var files []string
	for _, s := range seeds {
		if !slices.Contains(files, s.file) {
			files = append(files, s.file)
		}
	}
	for _, file := range files {
		fileSeeds := slices.DeleteFunc(slices.Clone(seeds), func(s seed) bool { return s.file != file })
		fileNotices, err := seedFile(home, file, fileSeeds)
		notices = append(notices, fileNotices...)
		if err != nil {
			notices = append(notices, fmt.Sprintf("the agent may ask its first-run questions: ~/%s in the sandbox: %s", file, msg.Escape(err.Error())))
		}
	}
	return notices
}

// seedFile applies seeds to one file, and writes it only if it changed.
func seedFile(home *os.Root, file string, seeds []seed) (notices []string, err error) {
	old, err := readPrivate(home, file, maxSettings)
	var doc document
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		doc, err = parseDocument(old)
	}
	switch {
	// The agent could not start with such a file either, so it is moved aside. A link or a large file is left alone,
	// because the user may want it.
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
		doc.applySeed(s)
	}
	if bytes.Equal(doc.text, old) {
		return notices, nil
	}
	if err := safefs.ReplaceFile(home, file, doc.text); err != nil {
		return notices, fmt.Errorf("cannot be written: %w", err)
	}
	return notices, nil
}

// lstatPrivate is Lstat for a path in the private home, and fails if any component is a link. If a link appears
// afterwards, os.Root still keeps it from leading out of the home.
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

// readPrivate reads a regular file of at most limit bytes in the private home, and follows no link.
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
