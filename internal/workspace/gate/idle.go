package gate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// ErrInUse reports a copy that a running sandbox has.
var ErrInUse = errors.New("a run of that sandbox has its copy")

// withIdle calls use with the gate of a copy whose sandbox is not running, and returns that gate's report.
// A slot with no copy in it is passed over.
func withIdle(o Options, s slot, use func(*Gate) error) ([]string, error) {
	lock, err := lockSlot(s.dir)
	if errors.Is(err, safefs.ErrLocked) {
		return nil, ErrInUse
	} else if err != nil {
		return nil, err
	}
	if s.box.ID != o.Box.ID {
		o.Pick, o.Observe = " -s "+s.box.ID.String(), nil
	}
	o.Box = s.box
	g := newGate(o, s.dir, lock)
	defer g.letGo()
	err = g.attach()
	switch {
	case errors.Is(err, ErrMoved), errors.Is(err, errDamagedBase), errors.Is(err, fs.ErrNotExist):
		err = g.strand(err)
		if err == nil {
			err = errors.Join(g.clearSlot(), g.clearBusy())
		}
	case err == nil:
		err = errors.Join(use(g), g.rest(true))
	}
	return g.Report(), err
}

// Recover lands what runs of the workspace have left that were killed, or could not land it. It returns lines for the user.
func Recover(ctx context.Context, o Options) (lines []string) {
	for _, s := range busySlots(o) {
		if isUnderReview(s) {
			continue
		}
		notes, err := withIdle(o, s, func(g *Gate) error { return g.recover(ctx, purpose{}) })
		lines = append(lines, notes...)
		if err != nil && !errors.Is(err, ErrInUse) && !errors.Is(err, fs.ErrNotExist) {
			lines = append(lines, fmt.Sprintf("warning: the last changes of %s have not landed: %s", s.box.ID, describe(err)))
		}
	}
	return lines
}

func isUnderReview(s slot) bool {
	g := &Gate{dir: s.dir}
	return g.loadSettings() == nil && g.settings.Review
}

// Unlanded returns the directories of the sandbox's copies that have work that has not landed, and are not in use.
func Unlanded(o Options) (dirs []string) {
	for _, s := range busySlots(o) {
		if lock, err := lockSlot(s.dir); err == nil {
			lock.Release()
			if s.box.ID == o.Box.ID {
				dirs = append(dirs, filepath.Join(s.dir, filesDir))
			}
		}
	}
	stranded, _ := os.ReadDir(filepath.Join(o.Box.Dir, StrandedDir)) // most sandboxes have none
	for _, dir := range stranded {
		dirs = append(dirs, filepath.Join(o.Box.Dir, StrandedDir, dir.Name()))
	}
	return dirs
}

// covering returns a test for the paths at or below any of paths, or for all if there are none. "" stands for git's own files.
func covering(paths []string) func(string) bool {
	return func(path string) bool {
		return len(paths) == 0 || slices.ContainsFunc(paths, func(top string) bool { return safefs.Under(top, path) })
	}
}

// Release lands the changes at or below paths that wait for review, or all of them. It returns how many have landed.
func (g *Gate) Release(ctx context.Context, paths []string) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return 0, nil
	}
	g.catchUp()
	defer g.setAlarm()
	return g.releaseHeld(ctx, purpose{release: covering(paths)})
}

func (g *Gate) releaseHeld(ctx context.Context, why purpose) (int, error) {
	before := g.landed.Load()
	g.holdsChanges.Store(false)
	g.schedule.now("", copyTree)
	if err := g.flush(ctx, why); err != nil {
		return 0, err
	}
	landed := int(g.landed.Load() - before)
	if !g.schedule.isEmpty() && g.schedule.next().IsZero() || g.reposFailure != nil {
		return landed, msg.WithHint(errors.New("not everything has landed"), "mend that, and run paddock sync again")
	}
	return landed, nil
}

// Release is Gate.Release for the copies of a sandbox that are not in use. inUse says that it has left one out that is under review.
func Release(ctx context.Context, o Options, paths []string) (landed int, inUse bool, lines []string, err error) {
	for _, s := range busySlots(o) {
		if s.box.ID != o.Box.ID {
			continue
		}
		notes, failure := withIdle(o, s, func(g *Gate) error {
			if err := g.openRepositories(); err != nil {
				return err
			}
			g.refreshRules()
			count, err := g.releaseHeld(ctx, purpose{idle: true, release: covering(paths)})
			landed += count
			return err
		})
		lines = append(lines, notes...)
		if errors.Is(failure, ErrInUse) {
			inUse = inUse || isUnderReview(s)
		} else {
			err = errors.Join(err, failure)
		}
	}
	return landed, inUse, lines, err
}

// Drop throws away, in each copy of o.Box, the changes at or below paths that wait for review, and those that went to quarantine
// at or after a time. The quarantine keeps its items. No run of the sandbox may be under way.
func Drop(ctx context.Context, o Options, paths []string, since time.Time) (lines []string, err error) {
	covers := covering(paths)
	for _, s := range slotsOf(o.Box) {
		notes, failure := withIdle(o, s, func(g *Gate) error {
			if !g.settings.Review && len(g.special.with(quarantined)) == 0 {
				return nil
			}
			return g.drop(ctx, len(paths) == 0, func(e *entry) bool {
				if e.has(quarantined) && stampOf(e.copyNow) == e.copy {
					return covers(e.path) && g.refusals.since(e.path, since)
				}
				return g.settings.Review && covers(e.path)
			})
		})
		lines, err = append(lines, notes...), errors.Join(err, failure)
	}
	return lines, err
}

func (g *Gate) drop(ctx context.Context, all bool, pick func(*entry) bool) error {
	all = all && g.settings.Review
	if err := errors.Join(g.prepareToDrop(ctx, func(*loan, string) bool { return all }), g.openRepositories()); err != nil {
		return err
	}
	if all && g.repos != nil {
		if err := g.repos.Drop(ctx); err != nil {
			return err
		}
	}
	for _, path := range g.special.with(quarantined) {
		g.schedule.now(path, itself)
	}
	return g.recover(ctx, purpose{discard: pick})
}

// prepareToDrop removes what was dropped last time, and takes the upper layers of some loans out of the copy whole,
// since to put back what one hides would be to copy the directory. pick is given where the copy has the loan, or "".
func (g *Gate) prepareToDrop(ctx context.Context, pick func(l *loan, at string) bool) error {
	slot, err := safefs.OpenDir(g.dir)
	if err != nil {
		return err
	}
	defer slot.Close()
	if err := slot.RemoveAll(droppedDir); err != nil {
		return err
	}
	p := g.newPass(ctx, purpose{idle: true})
	for i, l := range slices.Clone(g.settings.Loans) {
		n, at := g.base.find(string(l.Path)), p.searchCopy(l)
		if l.Kind != lent || n == nil || !pick(l, at) {
			continue
		}
		p.forget(&entry{node: n, path: string(l.Path), recorded: n.state})
		g.base.remove(string(l.Path))
		parent, _ := safefs.Split(string(l.Path))
		g.base.make(parent).listed = 0
		g.endLoan(string(l.Path))
		if err := errors.Join(g.baseFile.save(g.base), os.MkdirAll(filepath.Join(g.dir, droppedDir), 0o700)); err != nil {
			return err
		}
		for j, path := range slices.Compact([]string{at, string(l.Path)}) {
			if err := g.moveOut(path, fmt.Sprintf(".lent-%d-%d", i, j)); err != nil {
				return err
			}
		}
	}
	return g.saveSettings()
}

// moveOut moves what the copy has at a path, if anything, to that name among what was dropped.
func (g *Gate) moveOut(path, name string) error {
	parent, base := safefs.Split(path)
	from, err := g.copyTop.Walk(parent, false)
	if path == "" || safefs.IsGone(err) {
		from.Close()
		return nil
	} else if err != nil {
		return err
	}
	defer from.Close()
	to, err := safefs.OpenDir(filepath.Join(g.dir, droppedDir))
	if err != nil {
		return err
	}
	defer to.Close()
	if err := from.Rename(base, to, name); !safefs.IsGone(err) {
		return err
	}
	return nil
}
