package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/workspace/git"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/ignore"
)

const (
	maxPath = 4096
	// maxText bounds an ignore file and git's small files, and maxTexts all the ignore rules of one look.
	maxText, maxTexts = 1 << 20, 64 << 20
	// A file that changed this shortly before a look may change again under the same stamp.
	// The second figure is for file systems that count in whole seconds.
	fineTick, coarseTick = 20 * time.Millisecond, 3 * time.Second

	whyMasked = "masked"
)

// Past a limit a path is Unread.
type limits struct {
	// file and object bound one file's size, and bytes all that one look reads of files, and again of git's.
	file, object, bytes int64
	// names bounds one directory, and entries a whole look.
	names, entries int
}

func standardLimits() limits {
	return limits{file: 256 << 20, object: 4 << 30, bytes: 8 << 30, names: 200_000, entries: 1_000_000}
}

// A scan is one look at the workspace.
type scan struct {
	*Store
	// With base, the look covers what that checkpoint did, by its ignore rules: the present ones are the sandbox's to edit.
	base *record
	held listing
	// keep stores the content. unlock, if set, says which paths may be made readable for that.
	keep   bool
	unlock func(path string) bool

	scope
	trees   trees
	began   time.Time
	masks   [2]masks
	global  string
	workers chan struct{}
	count   atomic.Int64
	texts   atomic.Int64
	// foreign holds the paths of the refs that worktrees elsewhere have checked out.
	foreign sync.Map

	entries listing
	batch   *batch
	// learned is set if the cache lacks a file.
	learned atomic.Bool
}

// A place is what a directory hands down to its entries.
type place struct {
	ignores *ignore.Rules
	ignored bool
	// tracked reports whether the index names a path or something below it.
	tracked func(path string) bool
	// git is the git directory that it lies in, if any.
	git string
}

func (sc *scan) run(ctx context.Context) (err error) {
	sc.began, sc.workers = time.Now(), make(chan struct{}, min(runtime.GOMAXPROCS(0), 8))
	cache := make(chan listing, 1)
	go func() { cache <- sc.loadCache() }()
	sc.setScope()
	if sc.keep {
		if sc.batch, err = sc.newBatch(); err != nil {
			return unwritable(err)
		}
	}
	var parts []listing
	for _, top := range slices.Concat([]store.Path{""}, sc.GitDirs) {
		real := sc.trees[string(top)]
		e, at := entry{path: string(top)}, place{git: string(top)}
		if top != "" {
			e.role = gitTop
		}
		var st unix.Stat_t
		if err := unix.Lstat(real, &st); err != nil {
			return fmt.Errorf("reading %s: %w", msg.Escape(real), err)
		}
		sc.describe(&e, unix.AT_FDCWD, real, &st)
		parts = append(parts, sc.walk(ctx, unix.AT_FDCWD, real, e, at)...)
	}
	sc.entries = slices.Concat(parts...)
	if len(sc.GitDirs) > 0 {
		sc.entries.sort()
	}
	sc.readRefs()
	if sc.base == nil {
		sc.maskTargets()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return sc.readFiles(ctx, <-cache)
}

func (sc *scan) setScope() {
	sc.trees = trees{"": sc.ws.Root}
	sc.masks[0] = newMasks(sc.ws.Guards.Mask, sc.ws.Guards.Expose)
	if sc.base == nil {
		sc.Mask, sc.Expose, sc.global = sc.ws.Guards.Mask, sc.ws.Guards.Expose, git.UserIgnores(sc.host)
		for _, dir := range sc.ws.GitDirs {
			sc.GitDirs = append(sc.GitDirs, store.Path(dir))
		}
	} else {
		sc.scope = sc.base.scope
		sc.masks = [2]masks{newMasks(sc.Mask, sc.Expose), newMasks(sc.ws.Guards.Mask, slices.Concat(sc.Expose, sc.ws.Guards.Expose))}
		sc.Mask = slices.Compact(slices.Sorted(slices.Values(slices.Concat(sc.Mask, sc.ws.Guards.Mask))))
	}
	// Another workspace's sandbox may have put a link on the way to one.
	sc.GitDirs = slices.DeleteFunc(slices.Clone(sc.GitDirs), func(dir store.Path) bool {
		real, err := filepath.EvalSymlinks(string(dir))
		return err != nil || real != string(dir)
	})
	for _, dir := range sc.GitDirs {
		sc.trees[string(dir)] = string(dir)
		if sc.base == nil {
			sc.Own = append(sc.Own, sc.ownParts(string(dir))...)
		}
	}
}

// describe fills in what the status of an entry tells.
func (sc *scan) describe(e *entry, dir int, name string, st *unix.Stat_t) {
	need := uint16(0o400)
	switch e.mode = uint16(st.Mode & 0o7777); st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.kind, e.size, e.stamp = Regular, st.Size, stampOf(st)
	case unix.S_IFDIR:
		e.kind, need = Directory, 0o500
	case unix.S_IFLNK:
		target := make([]byte, maxPath)
		n, err := unix.Readlinkat(dir, name, target)
		if e.kind, e.mode, e.text = Symlink, 0, string(target[:max(n, 0)]); err != nil {
			e.omit(cause(err))
		}
		return
	default:
		e.kind = Special
		return
	}
	if e.mode&need != need && sc.unlock != nil && sc.unlock(e.path) && unix.Fchmodat(dir, name, uint32(e.mode|need), 0) == nil {
		e.mode |= need
	}
}

func (e *entry) omit(why string) { *e = entry{path: e.path, role: e.role, kind: Unread, text: why} }

// walk returns a directory's entry and all below it, in pieces that are in order.
func (sc *scan) walk(ctx context.Context, parent int, name string, self entry, at place) []listing {
	if self.kind != Directory {
		return []listing{{self}}
	}
	fd, err := safefs.OpenAt(parent, name, dirFlags, 0)
	var names []string
	if err == nil {
		dir := os.NewFile(uintptr(fd), name)
		defer dir.Close()
		names, err = dir.Readdirnames(sc.limits.names + 1)
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		self.omit(cause(err))
	case len(names) > sc.limits.names:
		self.omit(fmt.Sprintf("more than %d names", sc.limits.names))
	case len(self.path) > maxPath-256:
		self.omit("too deep")
	// A flood of new files must not keep an undo from the directories that were there.
	case sc.count.Add(int64(len(names))) > int64(sc.limits.entries) && sc.held.find(self.path) == nil || sc.count.Load() > 4*int64(sc.limits.entries):
		self.omit(fmt.Sprintf("past the first %d paths", sc.limits.entries))
	}
	if self.kind == Unread || ctx.Err() != nil {
		return []listing{{self}}
	}
	sc.seen.Add(int64(len(names)))
	slices.Sort(names)
	if at.git == "" {
		at = sc.enterWork(&self, names, at)
	} else {
		at = sc.enterGit(&self, names, at)
	}

	var wait sync.WaitGroup
	var pieces []*[]listing
	run := append(make(listing, 0, len(names)+1), self)
	for _, name := range names {
		e, below, ok := sc.visit(fd, self.path, name, at)
		if !ok {
			continue
		} else if e.kind != Directory {
			run = append(run, e)
			continue
		}
		piece := sc.descend(ctx, &wait, fd, name, e, below)
		pieces, run = append(pieces, &[]listing{run}, piece), run[len(run):]
	}
	wait.Wait()
	var all []listing
	for _, piece := range pieces {
		all = append(all, *piece...)
	}
	return append(all, run)
}

// descend walks a directory, in the background if a worker is free.
func (sc *scan) descend(ctx context.Context, wait *sync.WaitGroup, parent int, name string, e entry, at place) *[]listing {
	piece := new([]listing)
	select {
	case sc.workers <- struct{}{}:
		wait.Go(func() { *piece = sc.walk(ctx, parent, name, e, at); <-sc.workers })
	default:
		*piece = sc.walk(ctx, parent, name, e, at)
	}
	return piece
}

// enterWork takes up a directory's ignore rules, and notes them in its entry.
func (sc *scan) enterWork(self *entry, names []string, at place) place {
	if sc.base != nil {
		if was := sc.held.find(self.path); was != nil && (was.kind == Directory || was.kind == Absent) {
			self.role, self.text = was.role, was.text
		}
	} else {
		if _, isRepo := slices.BinarySearch(names, ".git"); isRepo || self.path == "" {
			gitDir, common := sc.gitDirOf(self.path)
			self.role, self.text = workTop, sc.global+"\n"+sc.trees.text(common+"/info/exclude")+"\n"
			at.tracked = sc.tracker(self.path, gitDir, common)
		}
		if _, ok := slices.BinarySearch(names, ".gitignore"); ok && !sc.masked(join(self.path, ".gitignore")) {
			self.text += sc.trees.text(join(self.path, ".gitignore"))
		}
		if sc.texts.Add(int64(len(self.text))) > maxTexts {
			self.text = ""
		}
	}
	if self.role == workTop {
		at.ignores, at.ignored = nil, false
	}
	at.ignores = at.ignores.With(self.path, self.text)
	return at
}

func (sc *scan) masked(path string) bool {
	return path[0] != '/' && (sc.masks[0].covers(path) || sc.base != nil && sc.masks[1].covers(path))
}

// visit describes one name in a directory, and reports whether the look covers it.
func (sc *scan) visit(dir int, dirPath, name string, at place) (e entry, _ place, ok bool) {
	e.path = join(dirPath, name)
	if at.git != "" {
		if e.role, ok = sc.gitRole(at.git, e.path); !ok {
			return e, at, false
		}
	}
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		e.omit(cause(err))
		return e, at, !errors.Is(err, fs.ErrNotExist)
	}
	isDir, was := st.Mode&unix.S_IFMT == unix.S_IFDIR, sc.held.find(e.path)
	switch {
	case sc.masked(e.path):
		e.omit(whyMasked)
		return e, at, true
	case was != nil && was.kind == Unread:
		return *was, at, true
	case at.git != "":
		if st.Mode&unix.S_IFMT == unix.S_IFLNK {
			e.role = gitControl
		}
	case name == ".git" && isDir:
		e.role, at = gitTop, place{git: e.path}
	case name == ".git":
		e.role = gitControl
	case at.ignored || at.ignores.Match(e.path, isDir):
		if at.ignored = true; was == nil && (sc.base != nil || !at.tracked(e.path)) {
			return e, at, false
		}
	}
	sc.describe(&e, dir, name, &st)
	return e, at, true
}

// maskTargets masks what a link with a masked name leads to, as the guards do. A later look goes by this one,
// or a sandbox could hide its changes with such a link.
func (sc *scan) maskTargets() {
	targets := map[string]bool{}
	for i := range sc.entries {
		if e := &sc.entries[i]; e.kind == Unread && e.text == whyMasked {
			if real, err := filepath.EvalSymlinks(sc.trees.absolute(e.path)); err == nil && real != sc.trees.absolute(e.path) && real != sc.ws.Root {
				targets[sc.trees.name(real)] = true
			}
		}
	}
	if len(targets) == 0 {
		return
	}
	kept, within := sc.entries[:0], "/\x00"
	for _, e := range sc.entries {
		if under(within, e.path) {
			continue
		} else if targets[e.path] {
			within = e.path
			e.omit("a masked name links to it")
		}
		kept = append(kept, e)
	}
	sc.entries = kept
}

// readFiles finds the digest of each file, from the cache if its stamp is the same.
func (sc *scan) readFiles(ctx context.Context, cache listing) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cap(sc.workers))
	var filesRead, gitRead int64
	for i := range sc.entries {
		e := &sc.entries[i]
		if e.kind != Regular {
			continue
		}
		for len(cache) > 0 && cache[0].path != e.path && comparePaths(cache[0].path, e.path) < 0 {
			cache = cache[1:]
		}
		if len(cache) > 0 && cache[0].path == e.path && cache[0].stamp == e.stamp && cache[0].size == e.size {
			e.sum, cache = cache[0].sum, cache[1:]
			continue
		}
		limit, read := sc.limits.file, &filesRead
		if e.role == gitObject {
			limit, read = sc.limits.object, &gitRead
		}
		if e.size > limit {
			e.omit(fmt.Sprintf("larger than %d MiB", limit>>20))
		} else if *read+e.size > sc.limits.bytes {
			e.omit(fmt.Sprintf("past the first %d MiB of new content", sc.limits.bytes>>20))
		} else if *read += e.size; ctx.Err() == nil {
			group.Go(func() error { return sc.readFile(e) })
		} else {
			group.Go(ctx.Err)
			break
		}
	}
	return group.Wait()
}

func (sc *scan) readFile(e *entry) error {
	sc.seen.Add(1)
	file, size, err := safefs.OpenRegular(sc.trees.open, e.path, max(e.size, sc.limits.file))
	if err != nil {
		e.omit(strings.ToLower(cause(err)))
		return nil
	}
	defer file.Close()
	if !sc.keep {
		if e.sum, e.size, err = pour(nil, file, size); err != nil {
			e.omit(cause(err))
		}
		return nil
	}
	if e.sum, e.size, err = sc.batch.put(file, size); err != nil {
		return unwritable(errors.New(msg.Escape(err.Error())))
	}
	tick := fineTick
	if e.stamp.ctime%uint64(time.Second) == 0 {
		tick = coarseTick
	}
	var st unix.Stat_t
	if unix.Fstat(int(file.Fd()), &st) != nil || stampOf(&st) != e.stamp || int64(e.stamp.ctime) > sc.began.Add(-tick).UnixNano() {
		e.stamp = stamp{}
	} else {
		sc.learned.Store(true)
	}
	return nil
}
