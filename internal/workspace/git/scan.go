package git

import (
	"encoding/binary"
	"hash/fnv"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A part is a group of files in a git directory that are synced together. The numbers are stored in the state file.
type part int

const (
	partSettings part = iota // config, hooks and info
	partIndex
	partRefs
	partOperation // the state of a merge, a rebase and the like
	partCount
)

// maxSmallFiles bounds the number of hooks, and the number of an operation's files. `git am` has one file for each
// patch.
const maxSmallFiles = 20_000

// clockTick is the coarsest resolution of file times, except on file systems that store whole seconds, where it can be
// two seconds.
const clockTick = 10 * time.Millisecond

// A dirScan is what listing and stat reveal about one side of a git directory, without reading any file.
type dirScan struct {
	stamps [partCount]uint64
	// recent marks the parts with a file that is so new that it could change again without changing its stamp.
	recent [partCount]bool
	// looseRefs, operationFiles and hooks list files by their paths from the git directory.
	looseRefs, operationFiles, hooks []string
	// locks lists the lock files that were found.
	locks []string

	hasPackedRefs, hasReftable, hasWorktrees, hasModules bool
}

// A side is the user's or the sandbox's version of a git directory.
type side struct {
	*dirHandle
	dirScan
}

// statStamp returns a stamp that changes when a file is written or replaced.
func statStamp(name string, st *unix.Stat_t) uint64 {
	data := append(make([]byte, 0, 128), name...)
	for _, n := range [...]int64{int64(st.Ino), st.Size, st.Mtim.Nano(), st.Ctim.Nano()} {
		data = binary.LittleEndian.AppendUint64(data, uint64(n))
	}
	sum := fnv.New64a()
	sum.Write(data)
	return sum.Sum64()
}

// stampOf returns the stamp of a file, or "" if there is none.
func (d *dirHandle) stampOf(name string) string {
	st, err := d.stat(name)
	if err != nil {
		return ""
	}
	return strconv.FormatUint(statStamp(name, st), 36)
}

// A scanner fills in the dirScan of a side.
type scanner struct {
	*side
	now   time.Time
	watch func(dir string)
}

// scanSide scans a git directory. It calls watch, which may be nil, for each directory before it lists that
// directory.
func scanSide(dir *dirHandle, watch func(dir string)) (*side, error) {
	if watch == nil {
		watch = func(string) {}
	}
	scan := scanner{&side{dirHandle: dir}, time.Now(), watch}
	watch(dir.path)
	names, err := dir.list(".")
	for _, name := range names {
		if err == nil {
			err = scan.scanEntry(dir.gitSpelling(name, names))
		}
	}
	return scan.side, err
}

// gitSpelling returns git's upper-case spelling of a name such as HEAD, if a case-insensitive file system listed it in
// another case. listed holds all names in the directory.
func (d *dirHandle) gitSpelling(name string, listed []string) string {
	upper := strings.ToUpper(name)
	isGits := upper == "HEAD" || isPseudoRef(upper) || isOperationFile(upper)
	if isGits && !slices.Contains(listed, upper) && d.has(upper) {
		return upper
	}
	return name
}

// scanEntry scans one entry at the top of the git directory.
func (s scanner) scanEntry(name string) error {
	switch {
	case name == "refs":
		return s.addTree(partRefs, name, &s.looseRefs, maxDirEntries)
	case name == "hooks" && s.hasDir(name):
		return s.addTree(partSettings, name, &s.hooks, maxSmallFiles)
	case isOperationDir(name):
		return s.addTree(partOperation, name, &s.operationFiles, maxSmallFiles)
	case name == "HEAD" || isPseudoRef(name):
		s.looseRefs = append(s.looseRefs, name)
		s.addFile(partRefs, name)
	case isOperationFile(name):
		s.operationFiles = append(s.operationFiles, name)
		s.addFile(partOperation, name)
	case name == "packed-refs":
		s.hasPackedRefs = s.addFile(partRefs, name)
	case name == "shallow":
		s.addFile(partRefs, name)
	case name == "reftable":
		s.watch(s.path + "/reftable")
		s.hasReftable = s.addFile(partRefs, "reftable/tables.list")
		s.addLockOf("reftable/tables.list")
	case name == "logs":
		s.addFile(partRefs, "logs/HEAD")
		if s.addFile(partRefs, "logs/"+stashRef) {
			s.watch(s.path + "/logs/refs")
			s.addLockOf("logs/" + stashRef)
		}
	case name == "index":
		s.addFile(partIndex, name)
	case name == "config" || name == "config.worktree" || name == "hooks" || name == "gitdir":
		s.addFile(partSettings, name)
	case name == "info":
		s.watch(s.path + "/info")
		s.addFile(partSettings, excludeFile)
		s.addFile(partSettings, attributesFile)
		s.addLockOf(sparseFile)
		if s.addFile(partOperation, sparseFile) {
			s.operationFiles = append(s.operationFiles, sparseFile)
		}
	case name == "worktrees":
		s.hasWorktrees = true
	case name == "modules":
		s.hasModules = true
	case strings.HasSuffix(name, ".lock"):
		s.locks = append(s.locks, name)
	}
	return nil
}

// addLockOf records the lock file of name, if there is one.
func (s scanner) addLockOf(name string) {
	if s.has(name + ".lock") {
		s.locks = append(s.locks, name+".lock")
	}
}

// addFile adds a file to a part, and reports whether it exists.
func (s scanner) addFile(which part, name string) bool {
	st, err := s.stat(name)
	if err == nil {
		s.addStat(which, name, st)
	}
	return err == nil
}

// addStat includes a file in the stamp of a part.
func (s scanner) addStat(which part, name string, st *unix.Stat_t) {
	s.stamps[which] += statStamp(name, st)
	tick := clockTick
	if st.Ctim.Nsec == 0 {
		tick = 2 * time.Second
	}
	if s.now.Sub(time.Unix(st.Ctim.Unix())).Abs() < tick {
		s.recent[which] = true
	}
}

// addTree adds the files below a directory to a part, and appends their paths to files. It fails if there are more than
// limit.
func (s scanner) addTree(which part, name string, files *[]string, limit int) error {
	if strings.Count(name, "/") > maxDirDepth {
		return errorAt(name, safefs.ErrTooLarge)
	}
	dir, err := s.openSubdir(name)
	if isAbsent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.close()
	s.watch(dir.path)
	names, err := dir.readNames()
	if err != nil {
		return err
	}
	for _, base := range names {
		if which == partSettings && path.Ext(base) == ".sample" {
			continue
		}
		if base == "head" && strings.HasPrefix(name, "refs/remotes/") {
			base = dir.gitSpelling(base, names)
		}
		below := name + "/" + base
		st, err := dir.stat(base)
		switch {
		case isAbsent(err):
		case err != nil:
			return err
		case len(*files) >= limit:
			return errorAt(name, safefs.ErrTooLarge)
		case isDirStat(st):
			if err := s.addTree(which, below, files, limit); err != nil {
				return err
			}
		case path.Ext(base) == ".lock":
			s.locks = append(s.locks, below)
		default:
			*files = append(*files, below)
			s.addStat(which, below, st)
		}
	}
	return nil
}
