package replica

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/ignore"
)

const (
	// coarseTick is for a file system whose times are whole seconds.
	coarseTick = 3 * time.Second
	// growthInterval is how often a file travels that stays open for writing. A large one takes a second more for each growthRate bytes.
	growthInterval, growthRate = time.Second, 50 << 20
)

var errTooMany = fmt.Errorf("it has over %d paths, or %d MiB of them", maxEntries, maxListing>>20)

// A scan looks at the parts of a side that may have changed. It reads only the files that have a new stamp.
type scan struct {
	*side
	ctx context.Context
	// deferOpenFiles makes the scan skip a file that is being written.
	deferOpenFiles bool
	// found has an entry for each path that was looked at. The entry is empty if the path is gone.
	found listing
	// replaced holds the directories that were scanned in full, so that anything below them that is not in found is gone.
	replaced pathSet
	// size counts the bytes of the paths in found.
	size int
	// sawHardLink says that a file with several names has changed. Its other names get no event.
	sawHardLink bool
}

// An ignoreState says what git ignores in one directory.
type ignoreState struct {
	rules *ignore.Rules
	// dirIgnored says that the directory itself is ignored, or one above it.
	dirIgnored bool
}

// scan brings s.seen up to date. With all, it looks at every path and does not rely on the watcher.
func (s *side) scan(ctx context.Context, all, deferOpenFiles bool) error {
	began := time.Now()
	work := s.watcher.takeDirty(s)
	key := s.key()
	if all || s.scanned == nil || *s.scanned != key {
		work.add("", wholeTree)
	}
	for path := range s.growing {
		work.add(path, pathOnly)
	}
	s.scanned = nil
	sc := &scan{side: s, ctx: ctx, deferOpenFiles: deferOpenFiles, found: listing{}, replaced: pathSet{}}
	if work.all {
		sc.found = make(listing, len(s.seen))
	}
	if err := sc.walk(s.root, "", ignoreState{rules: (*ignore.Rules)(nil).With("", s.ignores)}, work); err != nil {
		return err
	}
	if sc.sawHardLink && !work.all {
		return s.scan(ctx, wholeTree, deferOpenFiles)
	}
	sc.commit()
	if len(s.seen) > maxEntries {
		return errTooMany
	}
	s.scanned = &key
	s.beforeFirstScan = false
	s.watcher.noteScanTime(s, time.Since(began))
	return nil
}

// commit puts what was found into the side's listing.
func (sc *scan) commit() {
	if len(sc.replaced) > 0 {
		for path := range sc.seen {
			if _, found := sc.found[path]; !found && sc.replaced.hasAncestorOf(path) {
				sc.found[path] = entry{}
			}
		}
	}
	for path, e := range sc.found {
		if sc.seen[path] != e {
			sc.seen.set(path, e)
			sc.changed[path] = true
		}
	}
}

// add records an entry. It fails if a limit is reached or the scan is cancelled.
func (sc *scan) add(path string, e entry) error {
	sc.found[path] = e
	if e.kind != kindDir && sc.seen[path].kind == kindDir {
		sc.replaced[path] = true
	}
	sc.size += len(path)
	if len(sc.found) > maxEntries || sc.size > maxListing {
		return errTooMany
	}
	return sc.ctx.Err()
}

// mark records a path of which only the kind is known.
func (sc *scan) mark(path string, pathKind kind) error {
	return sc.add(path, entry{version: version{kind: pathKind}})
}

// markFailed records a path that could not be read, or that has just been removed.
func (sc *scan) markFailed(path string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return sc.mark(path, kindAbsent)
	}
	return sc.mark(path, kindUnread)
}

// walk visits the names in a directory that work asks for.
func (sc *scan) walk(dir *safefs.Dir, path string, ignores ignoreState, work *dirtyTree) error {
	names, err := sc.names(dir, path, work)
	if err != nil && path == "" {
		return err
	}
	if err != nil {
		return sc.markFailed(path, err)
	}
	has := func(name string) bool {
		if work.all {
			return slices.Contains(names, name)
		}
		info, _ := dir.Stat(name)
		return info.Exists()
	}
	if sc.project && len(names) > 0 && path != "" && has(".git") {
		ignores = ignoreState{}
	}
	if sc.project && len(names) > 0 && has(".gitignore") {
		text, _ := safefs.ReadFile(sc.open, safefs.Join(path, ".gitignore"), maxText)
		ignores.rules = ignores.rules.With(path, string(text))
	}
	// Loose refs are scanned first, then packed-refs, then objects. That way the objects of every listed ref are
	// listed too, and a ref that is being packed is seen in at least one of its two places.
	late := func(name string) int { return slices.Index([]string{"packed-refs", "objects"}, name) }
	slices.SortStableFunc(names, func(a, b string) int { return late(a) - late(b) })
	for _, name := range names {
		below := work
		if !work.all {
			below = work.children[name]
		}
		if below.all && !work.all {
			sc.replaced[safefs.Join(path, name)] = true
		}
		if err := sc.visit(dir, safefs.Join(path, name), ignores, below); err != nil {
			return err
		}
	}
	return nil
}

// names returns the names in a directory that are to be visited. A directory that is listed is also watched.
func (sc *scan) names(dir *safefs.Dir, path string, work *dirtyTree) ([]string, error) {
	if !work.all {
		return slices.Collect(maps.Keys(work.children)), nil
	}
	sc.watcher.watch(sc.side, dir, path)
	if path == "" || sc.seen[path].kind == kindDir {
		sc.replaced[path] = true
	}
	if sc.onlyName != "" && path == "" {
		return []string{sc.onlyName}, nil
	}
	entries, err := dir.List()
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name
	}
	return names, err
}

// visit lists one name, and what work asks for below it.
func (sc *scan) visit(dir *safefs.Dir, path string, ignores ignoreState, work *dirtyTree) error {
	_, name := safefs.Split(path)
	pathRole := sc.role(path)
	if pathRole == roleTransient || safefs.IsTempName(name) {
		// Before any command has run, a lock or a temporary file is left from a killed process. A stale lock would block git.
		if sc.beforeFirstScan && (pathRole != roleTransient || git.IsLock(name)) {
			_ = dir.Remove(name) // If the lock stays, git reports it.
		}
		return nil
	}
	since := sc.growing[path]
	delete(sc.growing, path)
	info, err := dir.Stat(name)
	if err != nil {
		return sc.mark(path, kindUnread)
	}
	if !info.Exists() {
		return sc.mark(path, kindAbsent)
	}
	masked, secret := false, false
	if sc.isHidden != nil {
		masked, secret = sc.isHidden(path)
	}
	if _, rest := sc.splitGitDir(path); rest != "" || name == ".git" {
		ignores = ignoreState{}
	}
	ignores.dirIgnored = ignores.dirIgnored || secret || ignores.rules.Match(path, info.IsDir())
	switch {
	case masked && info.IsDir():
		return sc.mark(path, kindMaskedDir)
	case masked:
		return sc.mark(path, kindMaskedFile)
	case ignores.dirIgnored && sc.excludes(path, info.IsDir()):
		return sc.mark(path, kindIgnored)
	case info.IsDir():
		return sc.enter(dir, path, info, ignores, work)
	case pathRole == rolePackedRefs:
		return sc.addPackedRefs(path)
	case info.IsLink():
		target, err := dir.Readlink(name)
		if err != nil {
			return sc.markFailed(path, err)
		}
		return sc.add(path, entry{version{kind: kindSymlink, sum: sha256.Sum256([]byte(target))}, stampOf(info)})
	case !info.IsRegular():
		return sc.mark(path, kindIgnored)
	case info.Size > maxFile:
		return sc.mark(path, kindUnread)
	case sc.seen[path].stamp == stampOf(info):
		return sc.add(path, sc.seen[path])
	case pathRole == rolePlain && sc.deferIfOpen(dir, path, info, since):
		return nil
	}
	return sc.hashFile(dir, path, info)
}

// enter records a directory and walks it. A new directory is walked in full.
func (sc *scan) enter(parent *safefs.Dir, path string, info safefs.Info, ignores ignoreState, work *dirtyTree) error {
	if len(path) > maxPath-256 {
		return sc.mark(path, kindUnread)
	}
	_, name := safefs.Split(path)
	dir, err := parent.Sub(name)
	if err != nil {
		return sc.markFailed(path, err)
	}
	defer dir.Close()
	if sc.seen[path].kind != kindDir {
		work = &dirtyTree{all: true}
	}
	if err := sc.add(path, entry{version: sc.dirVersion(path, info)}); err != nil {
		return err
	}
	return sc.walk(dir, path, ignores, work)
}

// dirVersion returns the version of a directory. Its owner always gets full access, so that it can be filled. Inside a
// git directory the mode is left out, because git chooses it.
func (s scope) dirVersion(path string, info safefs.Info) version {
	if _, rest := s.splitGitDir(path); rest != "" {
		return version{kind: kindDir}
	}
	return version{kind: kindDir, mode: uint16(info.Perm() | 0o700)}
}

// deferIfOpen keeps a file's previous entry if the file is being written and has not waited long, and reports whether it
// did. since is when the file was first deferred, or zero.
func (sc *scan) deferIfOpen(dir *safefs.Dir, path string, info safefs.Info, since time.Time) bool {
	interval := growthInterval * time.Duration(1+info.Size/growthRate)
	_, name := safefs.Split(path)
	if !sc.deferOpenFiles || info.Age() > interval || sc.seen[path].kind == kindDir || !dir.IsBeingWritten(name) {
		return false
	}
	if since.IsZero() {
		since = time.Now()
		time.AfterFunc(interval, sc.watcher.signal)
	} else if time.Since(since) >= interval {
		return false
	}
	sc.growing[path], sc.found[path] = since, sc.seen[path]
	return true
}

// hashFile reads a file and records its version. The stamp is kept only if any later write is sure to change it.
func (sc *scan) hashFile(dir *safefs.Dir, path string, info safefs.Info) error {
	pathRole := sc.role(path)
	var found entry
	hasFineTimes := info.Ctime%int64(time.Second) != 0
	if info.Settled() && (hasFineTimes || info.Age() > coarseTick) {
		found.stamp = stampOf(info)
	}
	var err error
	if found.sum, err = sumAt(dir, path, pathRole, info.Size); err != nil {
		return sc.markFailed(path, err)
	}
	found.version = fileVersion(pathRole, version{mode: uint16(info.Perm()), sum: found.sum, mtime: info.Mtime})
	was := sc.seen[path]
	sc.sawHardLink = sc.sawHardLink || pathRole == rolePlain && info.Links > 1 && was.version != found.version
	return sc.add(path, found)
}

// sumAt returns the sum of the file at path, which lies in dir. A git object's name already identifies its content, so
// its size is used instead. That still reveals an object that a power cut has truncated.
func sumAt(dir *safefs.Dir, path string, pathRole role, size int64) (sum digest, err error) {
	if pathRole == roleObject {
		binary.BigEndian.PutUint64(sum[:], uint64(size))
		return sum, nil
	}
	_, name := safefs.Split(path)
	file, err := dir.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return sum, err
	}
	defer file.Close()
	return sumOf(file, pathRole)
}

// sumOf hashes a file. For an index it hashes only what is staged, since the stat data differs between the sides.
func sumOf(file *os.File, pathRole role) (digest, error) {
	if pathRole == roleIndex {
		if sum, ok := git.StagedDigest(file); ok {
			return sum, nil
		}
	}
	sum := sha256.New()
	_, err := copyBuffered(sum, io.NewSectionReader(file, 0, maxFile))
	return digest(sum.Sum(nil)), err
}

// fileVersion completes the version that was found for a file. For git's files it drops the mode and the time, which git chooses and
// which differ between machines.
func fileVersion(pathRole role, found version) version {
	switch pathRole {
	case rolePlain:
		found.kind = kindFile
		return found
	case roleObject:
		return version{kind: kindFile, mode: 0o444, sum: found.sum}
	}
	return version{kind: kindFile, mode: 0o644, sum: found.sum}
}

// addPackedRefs reads the packed-refs file at path, and lists each ref that has no file of its own as if it had one.
func (sc *scan) addPackedRefs(path string) error {
	gitDir, _ := safefs.Split(path)
	refs, err := sc.packedIn(gitDir)
	if err != nil {
		// The unreadable file could hold any ref, so all refs count as unread.
		top := safefs.Join(gitDir, "refs")
		maps.DeleteFunc(sc.found, func(path string, _ entry) bool { return safefs.Under(top, path) })
		return sc.mark(top, kindUnread)
	}
	for name, content := range refs {
		path, above := safefs.Join(gitDir, name), gitDir
		for part := range strings.SplitSeq(name, "/") {
			above = safefs.Join(above, part)
			pathKind := sc.found[above].kind
			// A loose ref, or any other file on the way to it, overrides the packed ref.
			isTaken := pathKind != kindAbsent && pathKind != kindDir
			if isTaken || sc.role(above) == roleTransient || !validPath(above) {
				break
			}
			if pathKind == kindAbsent && above == path {
				err = sc.add(path, entry{version: fileVersion(roleRef, version{sum: sha256.Sum256([]byte(content))})})
			} else if pathKind == kindAbsent {
				err = sc.mark(above, kindDir)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
