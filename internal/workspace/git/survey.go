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

// A part is a set of files in a git directory that are brought in step together.
type part int

const (
	partSettings part = iota // config, hooks and info
	partIndex
	partRefs
	partOperation // the state of a merge, a rebase and the like
	partCount
)

// maxSmallFiles bounds the hooks, and the files of an operation, which has one for each patch of `git am`.
const maxSmallFiles = 20_000

// clockTick is the longest step of file times, but for those that have no fraction and advance by up to two seconds.
const clockTick = 10 * time.Millisecond

// A survey is what stat alone tells of one side of a git directory.
type survey struct {
	stamps [partCount]uint64
	// recent marks the parts with a file so new that it could change again and keep its stamp.
	recent [partCount]bool
	// looseRefs, operation and hooks are paths of files.
	looseRefs, operation, hooks []string
	// locks are the lock files that were met.
	locks []string

	packed, reftable, worktrees, modules bool
}

// A side is the user's or the sandbox's version of a git directory.
type side struct {
	*folder
	survey
}

// statStamp changes when a file is written or replaced.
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
func (f *folder) stampOf(name string) string {
	st, err := f.stat(name)
	if err != nil {
		return ""
	}
	return strconv.FormatUint(statStamp(name, st), 36)
}

// A surveyor fills in the survey of a side.
type surveyor struct {
	*side
	now   time.Time
	watch func(dir string)
}

// surveySide looks at a git directory. It calls watch, which may be nil, for each directory before it looks into it.
func surveySide(f *folder, watch func(dir string)) (*side, error) {
	if watch == nil {
		watch = func(string) {}
	}
	s := surveyor{&side{folder: f}, time.Now(), watch}
	watch(f.path)
	names, err := f.list(".")
	for _, name := range names {
		if err == nil {
			err = s.entry(f.gitSpelling(name, names))
		}
	}
	return s.side, err
}

// gitSpelling returns the capitals that git uses for a name such as HEAD, where a disk that ignores case has listed it without them.
func (f *folder) gitSpelling(name string, listed []string) string {
	upper := strings.ToUpper(name)
	isGits := upper == "HEAD" || isPseudoRef(upper) || isOperationFile(upper)
	if isGits && !slices.Contains(listed, upper) && f.has(upper) {
		return upper
	}
	return name
}

func (s surveyor) entry(name string) error {
	switch {
	case name == "refs":
		return s.tree(partRefs, name, &s.looseRefs, maxFolderNames)
	case name == "hooks" && s.hasDir(name):
		return s.tree(partSettings, name, &s.hooks, maxSmallFiles)
	case isOperationDir(name):
		return s.tree(partOperation, name, &s.operation, maxSmallFiles)
	case name == "HEAD" || isPseudoRef(name):
		s.looseRefs = append(s.looseRefs, name)
		s.file(partRefs, name)
	case isOperationFile(name):
		s.operation = append(s.operation, name)
		s.file(partOperation, name)
	case name == "packed-refs":
		s.packed = s.file(partRefs, name)
	case name == "shallow":
		s.file(partRefs, name)
	case name == "reftable":
		s.watch(s.path + "/reftable")
		s.reftable = s.file(partRefs, "reftable/tables.list")
		s.lockOf("reftable/tables.list")
	case name == "logs":
		s.file(partRefs, "logs/HEAD")
		if s.file(partRefs, "logs/"+stashRef) {
			s.watch(s.path + "/logs/refs")
			s.lockOf("logs/" + stashRef)
		}
	case name == "index":
		s.file(partIndex, name)
	case name == "config" || name == "config.worktree" || name == "hooks" || name == "gitdir":
		s.file(partSettings, name)
	case name == "info":
		s.watch(s.path + "/info")
		s.file(partSettings, excludeFile)
		s.file(partSettings, attributesFile)
		s.lockOf(sparseFile)
		if s.file(partOperation, sparseFile) {
			s.operation = append(s.operation, sparseFile)
		}
	case name == "worktrees":
		s.worktrees = true
	case name == "modules":
		s.modules = true
	case strings.HasSuffix(name, ".lock"):
		s.locks = append(s.locks, name)
	}
	return nil
}

func (s surveyor) lockOf(name string) {
	if s.has(name + ".lock") {
		s.locks = append(s.locks, name+".lock")
	}
}

// file adds a file to a part, and reports whether it exists.
func (s surveyor) file(p part, name string) bool {
	st, err := s.stat(name)
	if err == nil {
		s.add(p, name, st)
	}
	return err == nil
}

func (s surveyor) add(p part, name string, st *unix.Stat_t) {
	s.stamps[p] += statStamp(name, st)
	tick := clockTick
	if st.Ctim.Nsec == 0 {
		tick = 2 * time.Second
	}
	if s.now.Sub(time.Unix(st.Ctim.Unix())).Abs() < tick {
		s.recent[p] = true
	}
}

// tree adds the files below a directory to a part and to a list.
func (s surveyor) tree(p part, name string, files *[]string, limit int) error {
	if strings.Count(name, "/") > maxFolderDepth {
		return s.wrap(name, safefs.ErrTooLarge)
	}
	dir, err := s.sub(name, false)
	if isAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.close()
	s.watch(dir.path)
	names, err := dir.names()
	if err != nil {
		return err
	}
	for _, base := range names {
		if p == partSettings && path.Ext(base) == ".sample" {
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
			return s.wrap(name, safefs.ErrTooLarge)
		case isDirStat(st):
			if err := s.tree(p, below, files, limit); err != nil {
				return err
			}
		case path.Ext(base) == ".lock":
			s.locks = append(s.locks, below)
		default:
			*files = append(*files, below)
			s.add(p, below, st)
		}
	}
	return nil
}
