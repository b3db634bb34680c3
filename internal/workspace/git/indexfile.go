package git

import (
	"fmt"
	"io"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// An indexFile is an index as it was read from a git directory. If there was none, it is empty and has no stat.
type indexFile struct {
	*index.Index
	dir  *folder
	stat *unix.Stat_t
}

func readIndexFile(dir *folder, hashSize int) (*indexFile, error) {
	data, st, err := dir.readStat("index", index.MaxSize)
	if isAbsent(err) {
		return &indexFile{Index: &index.Index{HashSize: hashSize}, dir: dir}, nil
	} else if err != nil {
		return nil, err
	}
	parsed, err := index.Parse(data, hashSize, func(hash string) ([]byte, error) {
		data, _, err := dir.readStat("sharedindex."+hash, index.MaxSize)
		return data, err
	})
	return &indexFile{parsed, dir, st}, dir.wrap("index", err)
}

// isRacy reports whether a file may have changed, after the index was written, with no change to its stat.
func (f *indexFile) isRacy(e index.Entry) bool {
	return f.stat != nil && e.Stat.MtimeSec >= uint32(f.stat.Mtim.Sec)
}

// with returns the entries after some changes. Git distrusts the stat of a file that is as new as the index, and
// would stop doing so in a newer index. So such a stat is dropped, unless the file in the worktree still matches.
func (f *indexFile) with(changes []entryChange, files *folder) []index.Entry {
	entries := slices.Clone(f.Entries)
	inParallel(len(entries), func(i int) {
		if e := entries[i]; f.isRacy(e) && !matchesFile(e, files) {
			entries[i].Stat = index.Stat{}
		}
	})
	return applyEntryChanges(entries, changes)
}

// replace writes other entries, unless the index has changed since it was read. hasTree is as for EncodeWithTrees.
func (f *indexFile) replace(entries []index.Entry, hasTree func(string) bool) error {
	next := index.Index{Entries: entries, HashSize: f.HashSize, Version: f.Version, ResolveUndo: f.ResolveUndo}
	next.Sparse = slices.ContainsFunc(entries, func(e index.Entry) bool { return e.Mode == index.ModeDir })
	return f.dir.writeIf("index", string(next.EncodeWithTrees(hasTree)), func() bool {
		now, err := f.dir.stat("index")
		if f.stat == nil {
			return isAbsent(err)
		}
		return err == nil && statStamp("", now) == statStamp("", f.stat)
	})
}

// An entryChange replaces all stages of one path. A list of them is sorted by name.
type entryChange struct {
	name     string
	old, new []index.Entry
}

func applyEntryChanges(entries []index.Entry, changes []entryChange) []index.Entry {
	result := make([]index.Entry, 0, len(entries)+len(changes))
	for _, c := range changes {
		before := searchEntries(entries, c.name)
		result = append(append(result, entries[:before]...), c.new...)
		_, entries = cutStages(entries[before:], c.name)
	}
	return append(result, entries...)
}

// searchEntries returns where the entries of a name are, or would be.
func searchEntries(entries []index.Entry, name string) int {
	i, _ := slices.BinarySearchFunc(entries, index.Entry{Name: name}, index.Compare)
	return i
}

// cutStages splits off the leading entries that have a name.
func cutStages(entries []index.Entry, name string) (stages, rest []index.Entry) {
	n := 0
	for n < len(entries) && entries[n].Name == name {
		n++
	}
	return entries[:n:n], entries[n:]
}

func stagesOf(entries []index.Entry, name string) []index.Entry {
	stages, _ := cutStages(entries[searchEntries(entries, name):], name)
	return stages
}

// sameStages compares what entries mean, which their stats are no part of.
func sameStages(a, b []index.Entry) bool {
	return slices.EqualFunc(a, b, func(a, b index.Entry) bool {
		a.Stat = b.Stat
		return a == b
	})
}

// hasClash reports whether a changed path is a file and a directory at once, outside a conflict.
func hasClash(entries []index.Entry, changes []entryChange) bool {
	merged := func(name string) bool {
		stages := stagesOf(entries, name)
		return len(stages) > 0 && stages[0].Stage == 0
	}
	for _, c := range changes {
		if len(c.new) == 0 || c.new[0].Stage != 0 {
			continue
		}
		name := strings.TrimSuffix(c.name, "/")
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if merged(dir) || merged(dir+"/") {
				return true
			}
		}
		for _, e := range entries[searchEntries(entries, name+"/"):] {
			if !strings.HasPrefix(e.Name, name+"/") {
				break
			} else if e.Stage == 0 && e.Name != c.name {
				return true
			}
		}
	}
	return false
}

// inParallel calls do for each number below n.
func inParallel(n int, do func(i int)) {
	workers := min(n, runtime.GOMAXPROCS(0))
	var group sync.WaitGroup
	for w := range workers {
		group.Go(func() {
			for i := n * w / workers; i < n*(w+1)/workers; i++ {
				do(i)
			}
		})
	}
	group.Wait()
}

// noFile is the hash of what is not a file or a link.
const noFile = "none"

// matchesFile reports whether a file has an entry's content. One that is large is left for git to read.
func matchesFile(e index.Entry, files *folder) bool {
	if !files.is(e.Name, func(st *unix.Stat_t) bool { return st.Size <= maxQueriedFile }) {
		return false
	}
	hash, _ := hashFile(files, e.Name, len(e.Hash))
	return hash == e.Hash
}

// hashFile returns the raw name that a file of a worktree would have as a blob, and its stat. files may be nil.
func hashFile(files *folder, name string, hashSize int) (string, *unix.Stat_t) {
	if files == nil {
		return noFile, nil
	}
	file, st, err := files.open(name, unix.O_RDONLY, 0)
	if err != nil {
		st, statErr := files.stat(name)
		target, err := files.readlink(name)
		if statErr != nil || err != nil {
			return noFile, nil
		}
		return blobHash([]byte(target), hashSize), st
	}
	defer file.Close()
	sum := newObjectHash(hashSize)
	fmt.Fprintf(sum, "blob %d\x00", st.Size)
	if _, err := io.CopyN(sum, file, st.Size); err != nil {
		return noFile, nil
	}
	return string(sum.Sum(nil)), st
}

// formatStages writes what entries mean, for the undo log.
func formatStages(stages []index.Entry) string {
	var b strings.Builder
	for _, e := range stages {
		fmt.Fprintf(&b, "%d %o %x %t %t %t\n", e.Stage, e.Mode, e.Hash, e.SkipWorktree, e.IntentToAdd, e.AssumeValid)
	}
	return b.String()
}

func parseStages(name, text string) []index.Entry {
	var stages []index.Entry
	for _, line := range splitLines(text) {
		e := index.Entry{Name: name}
		if _, err := fmt.Sscanf(line, "%d %o %x %t %t %t", &e.Stage, &e.Mode, &e.Hash, &e.SkipWorktree, &e.IntentToAdd, &e.AssumeValid); err == nil {
			stages = append(stages, e)
		}
	}
	return stages
}
