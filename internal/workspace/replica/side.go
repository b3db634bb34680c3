package replica

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// A side is one copy of a tree. The same code reads and writes the host's and the sandbox's.
type side struct {
	scope
	root     *safefs.Dir
	listener *listener
	// hides, which only the host has, says what must not be read.
	hides func(path string) (masked, secret bool)
	// spare, if set, is where a file is written before it gets its name. Whoever watches root then sees it only whole.
	spare *safefs.Dir
	// owner, if set, is whom new files are given to.
	owner *safefs.Info
	// untouched is set from a Server's start until its first scan. No command has run by then.
	untouched bool

	// seen is what the scans have found, with what has been written since.
	seen listing
	// scanned is the scope of the last scan that went well, and nil before the first.
	scanned *scopeKey
	// changed has the paths whose entries a scan has changed, until someone takes them.
	changed pathSet
	// growing has the files that a scan has passed over because they were open for writing, and since when.
	growing map[string]time.Time

	packed      map[string]string
	packedStamp stamp
}

func newSide(root *safefs.Dir, l *listener) *side {
	return &side{root: root, listener: l, seen: listing{}, changed: pathSet{}, growing: map[string]time.Time{}}
}

func (s *side) takeChanged() pathSet {
	changed := s.changed
	s.changed = pathSet{}
	return changed
}

// parent opens the directory that holds path.
func (s *side) parent(path string, create bool) (dir *safefs.Dir, name string, err error) {
	above, name := safefs.Split(path)
	dir, err = s.root.Walk(above, create)
	return dir, name, err
}

// open is a [regular.Opener].
func (s *side) open(path string, flags int, _ fs.FileMode) (*os.File, error) {
	dir, name, err := s.parent(path, false)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(name, flags)
}

// content opens what a file or a symlink holds.
func (s *side) content(path string, k kind) (io.ReadCloser, error) {
	text := ""
	switch k {
	case symlink:
		dir, name, err := s.parent(path, false)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		if text, err = dir.Readlink(name); err != nil {
			return nil, err
		}
	case file:
		f, _, err := safefs.OpenRegular(s.open, path, maxFile)
		if err == nil {
			return f, nil
		}
		if errors.Is(err, fs.ErrNotExist) && s.role(path) == ref {
			text, _ = s.packedRef(path)
		}
		if text == "" {
			return nil, err
		}
	}
	return io.NopCloser(strings.NewReader(text)), nil
}

// packedIn returns the content that each packed ref of a git directory would have as a file of its own.
func (s *side) packedIn(gitDir string) (map[string]string, error) {
	text, err := s.packedText(gitDir)
	refs, ok := git.ParsePackedRefs(text)
	if err == nil && !ok {
		err = errGarbled
	}
	for name := range refs {
		refs[name] += "\n"
	}
	return refs, err
}

func (s *side) packedText(gitDir string) (string, error) {
	data, err := safefs.ReadFile(s.open, safefs.Join(gitDir, "packed-refs"), maxPacked)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(data), err
}

// packedRef returns the content of a ref that has no file, or "". The file is read again only if it has changed.
func (s *side) packedRef(path string) (string, error) {
	gitDir, name := s.inGit(path)
	info, err := s.root.StatPath(safefs.Join(gitDir, "packed-refs"))
	if !info.Exists() {
		return "", err
	}
	if stampOf(info) != s.packedStamp {
		s.packedStamp = stamp{}
		if s.packed, err = s.packedIn(gitDir); err != nil {
			return "", err
		}
		s.packedStamp = stampOf(info)
	}
	return s.packed[name], nil
}
