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
	// patient has it pass over a file that is being written.
	patient bool
	// found has an entry for each path that it has looked at, and an empty one for a path that has gone.
	found listing
	// replaced has the directories below which found has all that there is.
	replaced pathSet
	size     int
	// linked is set if a file has changed that has other names too, of which no event tells.
	linked bool
}

// An ignoring says what git ignores in one directory.
type ignoring struct {
	rules *ignore.Rules
	// within says that the directory itself is ignored, or one above it.
	within bool
}

// scan brings seen up to date. With all it does not rely on what the listener has heard.
func (s *side) scan(ctx context.Context, all, patient bool) error {
	began, work, key := time.Now(), s.listener.take(s), s.key()
	if all || s.scanned == nil || *s.scanned != key {
		work.add("", true)
	}
	for path := range s.growing {
		work.add(path, false)
	}
	s.scanned = nil
	sc := &scan{side: s, ctx: ctx, patient: patient, found: listing{}, replaced: pathSet{}}
	if work.all {
		sc.found = make(listing, len(s.seen))
	}
	if err := sc.walk(s.root, "", ignoring{rules: (*ignore.Rules)(nil).With("", s.ignores)}, work); err != nil {
		return err
	}
	if sc.linked && !work.all {
		return s.scan(ctx, true, patient)
	}
	sc.commit()
	if len(s.seen) > maxEntries {
		return errTooMany
	}
	s.scanned, s.untouched = &key, false
	s.listener.noteScanTime(s, time.Since(began))
	return nil
}

// commit puts what was found into the side's listing.
func (sc *scan) commit() {
	if len(sc.replaced) > 0 {
		for path := range sc.seen {
			if _, found := sc.found[path]; !found && sc.replaced.holdsAbove(path) {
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

func (sc *scan) add(path string, e entry) error {
	sc.found[path] = e
	if e.kind != directory && sc.seen[path].kind == directory {
		sc.replaced[path] = true
	}
	sc.size += len(path)
	if len(sc.found) > maxEntries || sc.size > maxListing {
		return errTooMany
	}
	return sc.ctx.Err()
}

func (sc *scan) mark(path string, k kind) error {
	return sc.add(path, entry{version: version{kind: k}})
}

// miss notes a path that could not be read, or that has just gone.
func (sc *scan) miss(path string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return sc.mark(path, absent)
	}
	return sc.mark(path, unread)
}

// walk visits the names in a directory that work asks for.
func (sc *scan) walk(dir *safefs.Dir, path string, ignores ignoring, work *todo) error {
	names, err := sc.names(dir, path, work)
	if err != nil && path == "" {
		return err
	} else if err != nil {
		return sc.miss(path, err)
	}
	has := func(name string) bool {
		if work.all {
			return slices.Contains(names, name)
		}
		info, _ := dir.Stat(name)
		return info.Exists()
	}
	if sc.project && len(names) > 0 && path != "" && has(".git") {
		ignores = ignoring{}
	}
	if sc.project && len(names) > 0 && has(".gitignore") {
		text, _ := safefs.ReadFile(sc.open, safefs.Join(path, ".gitignore"), maxText)
		ignores.rules = ignores.rules.With(path, string(text))
	}
	// A ref that is listed has its objects by the time that they are, and one that is being packed is seen on one side of that.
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

func (sc *scan) names(dir *safefs.Dir, path string, work *todo) ([]string, error) {
	if !work.all {
		return slices.Collect(maps.Keys(work.children)), nil
	}
	sc.listener.watch(sc.side, dir, path)
	if path == "" || sc.seen[path].kind == directory {
		sc.replaced[path] = true
	}
	if sc.only != "" && path == "" {
		return []string{sc.only}, nil
	}
	entries, err := dir.List()
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name
	}
	return names, err
}

// visit lists one name, and what work asks for below it.
func (sc *scan) visit(dir *safefs.Dir, path string, ignores ignoring, work *todo) error {
	_, name := safefs.Split(path)
	r := sc.role(path)
	if r == passing || safefs.IsTempName(name) {
		// A lock or a half-written file can then only be a killed process's, and the lock would stop git for good.
		if sc.untouched && (r != passing || git.IsLock(name)) {
			_ = dir.Remove(name) // git names a lock that stays
		}
		return nil
	}
	since := sc.growing[path]
	delete(sc.growing, path)
	info, err := dir.Stat(name)
	if err != nil {
		return sc.mark(path, unread)
	} else if !info.Exists() {
		return sc.mark(path, absent)
	}
	masked, secret := false, false
	if sc.hides != nil {
		masked, secret = sc.hides(path)
	}
	if _, rest := sc.inGit(path); rest != "" || name == ".git" {
		ignores = ignoring{}
	}
	ignores.within = ignores.within || secret || ignores.rules.Match(path, info.IsDir())
	switch {
	case masked && info.IsDir():
		return sc.mark(path, maskedDir)
	case masked:
		return sc.mark(path, maskedFile)
	case ignores.within && sc.leavesOut(path, info.IsDir()):
		return sc.mark(path, ignored)
	case info.IsDir():
		return sc.enter(dir, path, info, ignores, work)
	case r == packedRefs:
		return sc.unpack(path)
	case info.IsLink():
		target, err := dir.Readlink(name)
		if err != nil {
			return sc.miss(path, err)
		}
		return sc.add(path, entry{version{kind: symlink, sum: sha256.Sum256([]byte(target))}, stampOf(info)})
	case !info.IsRegular():
		return sc.mark(path, ignored)
	case info.Size > maxFile:
		return sc.mark(path, unread)
	case sc.seen[path].stamp == stampOf(info):
		return sc.add(path, sc.seen[path])
	case r == plain && sc.postpones(dir, path, info, since):
		return nil
	}
	return sc.read(dir, path, info)
}

func (sc *scan) enter(parent *safefs.Dir, path string, info safefs.Info, ignores ignoring, work *todo) error {
	if len(path) > maxPath-256 {
		return sc.mark(path, unread)
	}
	_, name := safefs.Split(path)
	dir, err := parent.Sub(name)
	if err != nil {
		return sc.miss(path, err)
	}
	defer dir.Close()
	if sc.seen[path].kind != directory {
		work = &todo{all: true}
	}
	if err := sc.add(path, entry{version: sc.dirVersion(path, info)}); err != nil {
		return err
	}
	return sc.walk(dir, path, ignores, work)
}

// dirVersion has the directory open to its owner, so that it can be filled. In git's directories the mode is git's choice.
func (s scope) dirVersion(path string, info safefs.Info) version {
	if _, rest := s.inGit(path); rest != "" {
		return version{kind: directory}
	}
	return version{kind: directory, mode: uint16(info.Perm() | 0o700)}
}

// postpones leaves a file as it was listed before, if it is being written and has not waited for long. since may be zero.
func (sc *scan) postpones(dir *safefs.Dir, path string, info safefs.Info, since time.Time) bool {
	interval := growthInterval * time.Duration(1+info.Size/growthRate)
	_, name := safefs.Split(path)
	if !sc.patient || info.Age() > interval || sc.seen[path].kind == directory || !dir.IsBeingWritten(name) {
		return false
	}
	if since.IsZero() {
		since = time.Now()
		time.AfterFunc(interval, sc.listener.signal)
	} else if time.Since(since) >= interval {
		return false
	}
	sc.growing[path], sc.found[path] = since, sc.seen[path]
	return true
}

func (sc *scan) read(dir *safefs.Dir, path string, info safefs.Info) error {
	r := sc.role(path)
	var e entry
	if info.Settled() && (info.Ctime%int64(time.Second) != 0 || info.Age() > coarseTick) {
		e.stamp = stampOf(info)
	}
	var err error
	if e.sum, err = sumAt(dir, path, r, info.Size); err != nil {
		return sc.miss(path, err)
	}
	e.version = fileVersion(r, version{mode: uint16(info.Perm()), sum: e.sum, mtime: info.Mtime})
	was := sc.seen[path]
	sc.linked = sc.linked || r == plain && info.Links > 1 && was.version != e.version
	return sc.add(path, e)
}

// sumAt returns the sum of the file at path, which lies in dir. An object's name stands for its content, so its size
// takes the place of a sum. That still shows one that a power cut has left short.
func sumAt(dir *safefs.Dir, path string, r role, size int64) (sum digest, err error) {
	if r == object {
		binary.BigEndian.PutUint64(sum[:], uint64(size))
		return sum, nil
	}
	_, name := safefs.Split(path)
	f, err := dir.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return sum, err
	}
	defer f.Close()
	return sumOf(f, r)
}

func sumOf(f *os.File, r role) (digest, error) {
	if r == index {
		if sum, ok := git.StagedDigest(f); ok {
			return sum, nil
		}
	}
	sum := sha256.New()
	_, err := copyBuffered(sum, io.NewSectionReader(f, 0, maxFile))
	return digest(sum.Sum(nil)), err
}

// fileVersion leaves out the mode and the time where they are git's choice, and differ from machine to machine.
func fileVersion(r role, v version) version {
	switch r {
	case plain:
		v.kind = file
		return v
	case object:
		return version{kind: file, mode: 0o444, sum: v.sum}
	}
	return version{kind: file, mode: 0o644, sum: v.sum}
}

// unpack lists the packed refs that have no file of their own.
func (sc *scan) unpack(path string) error {
	gitDir, _ := safefs.Split(path)
	refs, err := sc.packedIn(gitDir)
	if err != nil {
		// Any ref could be in it.
		top := safefs.Join(gitDir, "refs")
		maps.DeleteFunc(sc.found, func(path string, _ entry) bool { return safefs.Under(top, path) })
		return sc.mark(top, unread)
	}
	for name, content := range refs {
		path, above := safefs.Join(gitDir, name), gitDir
		for part := range strings.SplitSeq(name, "/") {
			above = safefs.Join(above, part)
			k := sc.found[above].kind
			if k != absent && k != directory || sc.role(above) == passing || !validPath(above) {
				break
			} else if k == absent && above == path {
				err = sc.add(path, entry{version: fileVersion(ref, version{sum: sha256.Sum256([]byte(content))})})
			} else if k == absent {
				err = sc.mark(above, directory)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
