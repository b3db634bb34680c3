package gate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Drop discards changes at or below paths in each copy of o.Box: those that wait for review, and those that went to
// quarantine at or after since. The quarantine itself keeps its items. The sandbox must not be running.
func Drop(ctx context.Context, o Options, paths []string, since time.Time) (lines []string, err error) {
	selected := pathFilter(paths)
	for _, s := range slotsOf(o.Box) {
		notes, failure := withIdleGate(o, s, func(g *Gate) error {
			if !g.settings.Review && len(g.special.with(flagQuarantined)) == 0 {
				return nil
			}
			dropAll := len(paths) == 0 && g.settings.Review
			return g.drop(ctx, dropAll, func(e *entry) bool {
				if e.has(flagQuarantined) && stampOf(e.copyNow) == e.copyStamp {
					return selected(e.path) && g.quarantined.refusedSince(e.path, since)
				}
				return g.settings.Review && selected(e.path)
			})
		})
		lines = append(lines, notes...)
		err = errors.Join(err, failure)
	}
	return lines, err
}

// drop discards the changes to files that pick selects. With all, it also discards the changes to lent directories and
// to git's own files.
func (g *Gate) drop(ctx context.Context, all bool, pick func(*entry) bool) error {
	prepareErr := g.prepareToDrop(ctx, func(*loan, string) bool { return all })
	if err := errors.Join(prepareErr, g.openRepositories()); err != nil {
		return err
	}
	if all && g.repos != nil {
		if err := g.repos.Drop(ctx); err != nil {
			return err
		}
	}
	for _, path := range g.special.with(flagQuarantined) {
		g.schedule.add(path, scopeSelf)
	}
	return g.recoverLastRun(ctx, passOptions{discard: pick})
}

// prepareToDrop empties droppedDir, and then moves the upper layer of each loan that pick selects there as a whole.
// Restoring file by file what such a layer hides would amount to copying the directory. pick is given the current path
// of the upper layer in the copy, or "" if it is gone.
func (g *Gate) prepareToDrop(ctx context.Context, pick func(l *loan, at string) bool) error {
	slot, err := safefs.OpenDir(g.slotDir)
	if err != nil {
		return err
	}
	defer slot.Close()
	if err := slot.RemoveAll(droppedDir); err != nil {
		return err
	}
	p := g.newPass(ctx, passOptions{sandboxStopped: true})
	for i, l := range slices.Clone(g.settings.Loans) {
		n, at := g.base.find(string(l.Path)), p.findUpperDir(l)
		if l.Kind != loanOverlay || n == nil || !pick(l, at) {
			continue
		}
		p.forget(&entry{node: n, path: string(l.Path), recorded: n.state})
		g.base.remove(string(l.Path))
		parent, _ := safefs.Split(string(l.Path))
		g.base.ensure(parent).extraStamp = 0
		g.endLoan(string(l.Path))
		if err := errors.Join(g.baseFile.save(g.base), os.MkdirAll(filepath.Join(g.slotDir, droppedDir), 0o700)); err != nil {
			return err
		}
		for j, path := range slices.Compact([]string{at, string(l.Path)}) {
			if err := g.movePathToDropped(path, fmt.Sprintf(".lent-%d-%d", i, j)); err != nil {
				return err
			}
		}
	}
	return g.saveSettings()
}

// movePathToDropped moves whatever the copy has at path, if anything, to the given name in droppedDir.
func (g *Gate) movePathToDropped(path, name string) error {
	parent, base := safefs.Split(path)
	from, err := g.copyRoot.Walk(parent, false)
	if path == "" || safefs.IsGone(err) {
		from.Close()
		return nil
	}
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := safefs.OpenDir(filepath.Join(g.slotDir, droppedDir))
	if err != nil {
		return err
	}
	defer to.Close()
	if err := from.Rename(base, to, name); !safefs.IsGone(err) {
		return err
	}
	return nil
}

// moveToDropped moves the copy's version of an entry to droppedDir, where it is kept until the next undo.
func (p *pass) moveToDropped(e *entry) error {
	if !e.copyNow.Exists() {
		return nil
	}
	from, err := e.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	path := filepath.Join(p.slotDir, droppedDir, e.parent.path)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	to, err := safefs.OpenDir(path)
	if err != nil {
		return err
	}
	defer to.Close()
	if e.copyNow.IsWhiteout() {
		err = from.Remove(e.name)
	} else {
		err = from.Rename(e.name, to, e.name)
	}
	if err == nil {
		e.copyNow = safefs.Info{}
	}
	return err
}
