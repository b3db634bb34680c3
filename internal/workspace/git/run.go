package git

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// deletionDelay is how long a deletion is put off, in case it is part of `rm -rf .git` or half of a move.
	deletionDelay = time.Second
	// retryPeriod is how long a git directory that is locked asks for another pass. After that, it waits for a touch.
	retryPeriod = 3 * time.Second
)

// A run is one pass over the repositories.
type run struct {
	*Mirror
	*trees
	Pass
	ctx    context.Context
	result *Result
	log    *undoLog
	// dropping lets the user's side win everywhere. lastTry says that no pass follows at once, so a lock is worth a word.
	dropping, lastTry bool

	// roots are both sides of the workspace's top.
	roots       [2]*folder
	quarantined map[string]bool
	// rootGitDir is the workspace's own, or "".
	rootGitDir string
	// tops maps a git directory to the worktree whose .git file names it.
	tops map[string]string
	// key is the top git directory that is being looked at, which stands for all below it in Watch and Touch.
	key     string
	visited map[string]bool
	// gone lists the git directories that the sandbox has removed or replaced.
	gone []goneDir
	// stillWaiting is to replace Mirror.waiting, and failed has the keys that met a lock.
	stillWaiting map[string]time.Time
	failed       map[string]bool
}

func (m *Mirror) newRun(ctx context.Context, pass Pass, result *Result) *run {
	r := &run{
		Mirror: m, trees: newTrees(m.opts), Pass: pass, ctx: ctx, result: result,
		log:         &undoLog{root: m.opts.Root, segment: m.opts.Segment},
		quarantined: map[string]bool{}, tops: map[string]string{}, visited: map[string]bool{},
		stillWaiting: map[string]time.Time{}, failed: map[string]bool{},
	}
	for _, name := range pass.Quarantined {
		r.quarantined[name] = true
	}
	return r
}

func (r *run) do() error {
	defer r.close()
	if err := r.prepare(); err != nil {
		return stateError(err, r.opts.StateDir)
	}
	dirty := r.takeDirty()
	if len(dirty) == 0 && !r.All {
		return nil
	}
	r.rootGitDir = r.gitDirAt(r.root + "/.git")
	// A .git file must go before a directory can take its name, and can land only after the directory that it names.
	pending := r.syncPointers(dirty, false)
	for _, dir := range r.topGitDirs(r.memory) {
		if r.All || dirty[dir] {
			r.key = dir
			r.visit(dir, nil)
		}
	}
	r.settleGone()
	if pending || len(r.result.Entries) > 0 {
		r.syncPointers(dirty, true)
	}
	if r.All && r.ctx.Err() == nil {
		r.forgetStale()
	}
	r.waiting = r.stillWaiting
	maps.DeleteFunc(r.failing, func(key string, _ time.Time) bool { return r.visited[key] && !r.failed[key] })
	r.refreshProtection()
	if err := r.memory.save(); err != nil {
		return stateError(err, r.opts.StateDir)
	}
	return errors.Join(r.log.err, r.ctx.Err())
}

func (r *run) prepare() (err error) {
	if err := firstError(r.memory.load(), r.makeOutsideCopies()); err != nil {
		return err
	}
	for _, side := range []sideName{userSide, copySide} {
		if r.roots[side], _, err = r.locate(side, r.root); err != nil {
			return err
		}
	}
	if r.opts.Shared != nil {
		for _, dir := range append(sortedKeys(r.memory.workspace.tables[tableShared]), r.opts.Shared...) {
			value := ""
			if slices.Contains(r.opts.Shared, dir) {
				value = "yes"
			}
			r.memory.workspace.set(tableShared, dir, value)
		}
	}
	// In a copy that was made anew, all would look as if the sandbox had removed it.
	st, err := r.roots[copySide].stat(".")
	if err != nil {
		return err
	}
	if inode := strconv.FormatUint(st.Ino, 10); inode != r.memory.workspace.get(tableFacts, "copy") {
		r.memory.forgetBase("/")
		r.memory.workspace.clear(tablePointers)
		r.memory.workspace.set(tableFacts, "copy", inode)
	}
	return nil
}

// topGitDirs returns the paths at which a git directory may be, other than within another. Outer worktrees come first.
func (t *trees) topGitDirs(m *memory) []string {
	others := sortedKeys(m.workspace.tables[tableOwned], t.copies)
	others = slices.DeleteFunc(others, func(dir string) bool { return dir == t.root })
	dirs := slices.DeleteFunc(slices.Clone(others), func(dir string) bool {
		return slices.ContainsFunc(others, func(outer string) bool { return outer != dir && host.Within(outer, dir) })
	})
	entries := sortedKeys(m.workspace.tables[tableEntries])
	slices.SortStableFunc(entries, func(a, b string) int { return len(a) - len(b) })
	return append(dirs, entries...)
}

// forgetStale drops what is remembered of things that neither side has.
func (r *run) forgetStale() {
	for dir := range r.memory.gitDirs {
		if !r.visited[dir] && !r.entryAt(userSide, dir).exists {
			r.memory.forget(dir)
		}
	}
	isAnywhere := func(dir string) bool {
		return r.memory.gitDirs[dir] != nil || r.entryAt(userSide, dir).exists || r.entryAt(copySide, dir).exists
	}
	entries := r.memory.workspace.tables[tableEntries]
	for entry := range entries {
		if entry != r.root+"/.git" && !isAnywhere(entry) {
			r.memory.workspace.set(tableEntries, entry, "")
			r.memory.workspace.set(tablePointers, entry, "")
		}
	}
	for dir := range r.memory.workspace.tables[tableOwned] {
		if !isAnywhere(dir) && !slices.ContainsFunc(sortedKeys(entries), func(entry string) bool { return r.ownedBy(entry) == dir }) {
			r.disown(dir)
		}
	}
}

func (r *run) watch(dir string) {
	if r.opts.Watch != nil {
		r.opts.Watch(r.key, dir)
	}
}

// again asks for another pass over the present git directory.
func (r *run) again() {
	r.result.Again = true
	r.Touch(r.key)
}

// hasWaited reports whether a deletion has been put off for long enough. If not, it asks for another pass.
func (r *run) hasWaited(what string) bool {
	since, ok := r.waiting[what]
	if !ok {
		since = time.Now()
	}
	r.stillWaiting[what] = since
	if r.Boundary || time.Since(since) >= deletionDelay {
		return true
	}
	r.again()
	return false
}

// report deals with what went wrong in a git directory: by another try if that can help, and otherwise by a word.
func (r *run) report(dir string, err error) {
	if err == nil || r.ctx.Err() != nil || r.log.err != nil {
		return
	}
	if errors.Is(err, errBusy) || errors.Is(err, errIncomplete) && !r.Idle {
		r.failed[r.key] = true
		if _, ok := r.failing[r.key]; !ok {
			r.failing[r.key] = time.Now()
		}
		if time.Since(r.failing[r.key]) < retryPeriod {
			r.again()
			if !r.lastTry {
				return
			}
		} else if errors.Is(err, errBusy) && !r.Boundary {
			return
		}
	}
	r.say("%s is not in step with the sandbox's: %v", relativeTo(r.root, dir), err)
}

// noteEntry tells the gate of a git directory or a .git file that has been made, moved or removed.
func (r *run) noteEntry(real string) {
	r.result.Changed = true
	if path.Base(real) == ".git" && r.isInSight(real) {
		r.result.Entries = append(r.result.Entries, relativeTo(r.root, real))
	}
}

// A pair is both sides of one git directory, during a run. A side's folder is nil if it has no such directory.
type pair struct {
	*run
	// path is the real path, which is also where the sandbox sees its copy.
	path       string
	user, copy *side
	record     *record
	// common holds the objects and the shared refs. It is the pair itself, except for a linked worktree.
	common *pair
	// top is the worktree, if that lies in the workspace. foreign says that there is one elsewhere: then its HEAD only
	// travels inward, and its index not at all.
	top     string
	foreign bool
	// unfinished says that something in the present part has been put off.
	unfinished bool
	// indexBusy says that a lock has kept the indexes apart. Then HEAD and its branch stay too: with a new commit and the
	// old index, the next commit would revert it.
	indexBusy bool

	refs     *refStore
	settings []Setting
}

func (p *pair) linked() bool  { return p.common != p }
func (p *pair) hashSize() int { return p.record.hashSize() }
func (p *pair) shown() string { return relativeTo(p.root, p.path) }

// topPrefix turns a path in the worktree into one in the workspace.
func (p *pair) topPrefix() string {
	if p.top == p.root || p.top == "" {
		return ""
	}
	return relativeTo(p.root, p.top) + "/"
}

// waitedFor is hasWaited for something in this git directory.
func (p *pair) waitedFor(name string) bool {
	waited := p.hasWaited(p.path + "/" + name)
	p.unfinished = p.unfinished || !waited
	return waited
}

// sync brings each part in step that has changed on either side.
func (p *pair) sync() (err error) {
	if p.user, err = surveySide(p.user.folder, p.watch); err != nil {
		return err
	}
	if p.copy, err = surveySide(p.copy.folder, p.watch); err != nil {
		return err
	}
	p.clearLocks()
	p.record.set(tableFacts, "top", p.top)
	if p.Idle && !p.linked() {
		p.report(p.path, firstError(p.followShares(), p.renewLoans(false)))
	}
	settingsStamp := digestOf(p.altered()...)
	if p.linked() {
		settingsStamp += strconv.FormatUint(p.common.copy.stamps[partSettings], 36)
	}
	if !p.foreign || !p.linked() {
		p.report(p.path, p.syncPart(partSettings, settingsStamp, p.syncSettings))
	}
	if !p.foreign {
		err := p.syncPart(partIndex, p.heldStamp(), p.syncIndex)
		p.report(p.path, err)
		p.indexBusy = errors.Is(err, errBusy)
		if p.indexBusy && !p.lastTry && time.Since(p.failing[p.key]) < retryPeriod {
			return nil
		}
	}
	p.report(p.path, p.syncPart(partRefs, "", p.syncRefs))
	if !p.foreign {
		p.report(p.path, p.syncPart(partOperation, "", p.syncOperation))
		p.report(p.path, p.syncFetchHead())
		p.tellOfHeld()
	}
	return nil
}

func (p *pair) clearLocks() {
	for _, name := range p.user.locks {
		p.user.breakStaleLock(name)
	}
	for _, name := range p.copy.locks {
		if p.Idle {
			p.report(p.path, p.copy.removeAll(name)) // No git is left that could hold it.
		} else {
			p.copy.breakStaleLock(name)
		}
	}
}

// syncPart calls sync unless the part was in step when its files, and all else in extra, were as they are now.
func (p *pair) syncPart(which part, extra string, sync func() error) error {
	name := strconv.Itoa(int(which))
	stamp := fmt.Sprintf("%x %x %s %t", p.user.stamps[which], p.copy.stamps[which], extra, p.opts.Open)
	const heldBack = " held back"
	if saved := p.record.get(tableStamps, name); !p.dropping && (saved == stamp || !p.Land && saved == stamp+heldBack) {
		return nil
	}
	changedBefore := p.result.Changed
	p.unfinished, p.result.Changed = false, false
	err := sync()
	// The stamp is from before our own writes. If those were only of new files, their removal would bring it back.
	wrote := p.result.Changed
	p.result.Changed = wrote || changedBefore
	if err != nil || wrote || p.unfinished || p.dropping || p.user.recent[which] || p.copy.recent[which] {
		stamp = ""
	} else if !p.Land {
		stamp += heldBack
	}
	p.record.set(tableStamps, name, stamp)
	return err
}
