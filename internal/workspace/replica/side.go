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

// A side is one copy of a tree. The same code reads and writes the host's side and the sandbox's.
type side struct {
	scope
	root    *safefs.Dir
	watcher *changeWatcher
	// isHidden says which paths must not be read. It is set only on the host.
	isHidden func(path string) (masked, secret bool)
	// tempDir, if set, is where a file is written before it is renamed into root. A watcher of root then sees only whole files.
	tempDir *safefs.Dir
	// owner, if set, holds the user and group that new files get.
	owner *safefs.Info
	// beforeFirstScan is true from a Server's start until its first scan. No command has run by then.
	beforeFirstScan bool

	// seen holds what the scans have found, and what has been written since.
	seen listing
	// scanned is the scope of the last scan. It is nil before the first scan, and after one that failed.
	scanned *scopeKey
	// changed holds the paths whose entries a scan has changed, until takeChanged is called.
	changed pathSet
	// growing holds the files that a scan has skipped because they were open for writing, and since when.
	growing map[string]time.Time

	// packed caches the refs of the packed-refs file that has the stamp packedStamp.
	packed      map[string]string
	packedStamp stamp
}

func newSide(root *safefs.Dir, watcher *changeWatcher) *side {
	return &side{root: root, watcher: watcher, seen: listing{}, changed: pathSet{}, growing: map[string]time.Time{}}
}

func (s *side) takeChanged() pathSet {
	changed := s.changed
	s.changed = pathSet{}
	return changed
}

// failIfMissing is the value of an argument called create that leaves missing directories missing.
const failIfMissing = false

// openParent opens the directory that holds path. With create, it makes the directories that are missing.
func (s *side) openParent(path string, create bool) (dir *safefs.Dir, name string, err error) {
	above, name := safefs.Split(path)
	dir, err = s.root.Walk(above, create)
	return dir, name, err
}

// open is a [safefs.Opener] for paths in the side. It follows no link.
func (s *side) open(path string, flags int, _ fs.FileMode) (*os.File, error) {
	dir, name, err := s.openParent(path, failIfMissing)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(name, flags)
}

// openContent returns the content of a file, the target of a symlink, or the value of a packed ref.
func (s *side) openContent(path string, pathKind kind) (io.ReadCloser, error) {
	text := ""
	switch pathKind {
	case kindSymlink:
		dir, name, err := s.openParent(path, failIfMissing)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		if text, err = dir.Readlink(name); err != nil {
			return nil, err
		}
	case kindFile:
		f, _, err := safefs.OpenRegular(s.open, path, maxFile)
		if err == nil {
			return f, nil
		}
		if errors.Is(err, fs.ErrNotExist) && s.role(path) == roleRef {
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
		err = errMalformed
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

// packedRef returns the content of a packed ref, or "". It reads packed-refs again only if that file has changed.
func (s *side) packedRef(path string) (string, error) {
	gitDir, name := s.splitGitDir(path)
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
