package gate

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A sandbox on another machine can outlive its run, and hold work that has not reached the copy yet. The functions in
// this file fetch that work into the copy, and land it.

const (
	// reservationName names a link, in a slot, to the record of such a sandbox. The slot is reserved while that record exists.
	reservationName = "reserved"
	// slotTimeout is how long Fill waits for another command to unlock the copy.
	slotTimeout = 5 * time.Second
)

// A Fetch writes a sandbox's work into a copy. dirs maps the real path of the workspace, and of each git directory
// outside it, to the directory to write to. Whatever a Fetch has written lands, even if it then fails.
type Fetch func(dirs map[string]string) error

// Reserve keeps the copy from being used by other runs, and from being removed, until the file or directory at record is gone.
func (g *Gate) Reserve(record string) error {
	link := filepath.Join(g.slotDir, reservationName)
	if err := os.RemoveAll(link); err != nil {
		return err
	}
	return os.Symlink(record, link)
}

func isReserved(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, reservationName))
	return err == nil
}

func (s slot) isReservedFor(record string) bool {
	target, _ := os.Readlink(filepath.Join(s.dir, reservationName))
	return filepath.Base(target) == filepath.Base(record) && isReserved(s.dir)
}

// Fill calls fetch to write into the copy that is reserved for record, and lands the result under the settings of that
// copy's last run. If the copy is gone, or its workspace was moved, nothing lands and the work goes to [StrandedDir].
// Fill returns messages for the user.
func Fill(ctx context.Context, opts Options, record string, fetch Fetch) (lines []string, err error) {
	filled := false
	fill := func(g *Gate) error {
		filled = true
		if err := errors.Join(g.recoverLastRun(ctx, passOptions{}), g.openRepositories(), g.setBusy()); err != nil {
			return err
		}
		g.refreshRules()
		defer g.reportLeftovers()
		return g.fill(ctx, fetch)
	}
	for _, copySlot := range slotsOf(opts.Box) {
		if !copySlot.isReservedFor(record) {
			continue
		}
		lines, err = withIdleGate(opts, copySlot, fill)
		for began := time.Now(); errors.Is(err, ErrInUse) && time.Since(began) < slotTimeout; {
			time.Sleep(retryAfter)
			lines, err = withIdleGate(opts, copySlot, fill)
		}
		if filled || err != nil {
			return lines, err
		}
	}
	line, err := fillAside(opts, record, fetch)
	return append(lines, line), err
}

// FillFresh is like [Fill] for a sandbox that never had a copy. fetch writes into an up-to-date copy, and the guards of opts apply.
func FillFresh(ctx context.Context, opts Options, fetch Fetch) ([]string, error) {
	g, lines, err := Open(ctx, opts)
	if err != nil {
		return lines, err
	}
	g.mu.Lock()
	err = g.fill(ctx, fetch)
	g.mu.Unlock()
	last, closeErr := g.Close(sandboxEnded)
	return append(lines, last...), errors.Join(err, closeErr)
}

// fill calls fetch and lands what it has written. The copy must be marked as busy, so that the fetched work is
// recovered if this process is killed.
func (g *Gate) fill(ctx context.Context, fetch Fetch) error {
	dirs := map[string]string{g.Root: g.copyDir}
	if g.repos != nil {
		for _, dir := range g.settings.GitDirs {
			dirs[string(dir)] = g.outsideCopy(string(dir))
		}
	}
	err := fetch(dirs)
	g.scheduleFullScan()
	return errors.Join(err, g.flush(ctx, passOptions{sandboxStopped: true}))
}

// fillAside lets fetch write into new directories among the stranded copies, and returns a message that says where.
func fillAside(opts Options, record string, fetch Fetch) (line string, err error) {
	aside := filepath.Join(opts.Box.Dir, StrandedDir, filepath.Base(record))
	dirs := map[string]string{opts.Root: filepath.Join(aside, filesDir)}
	for i, dir := range opts.GitDirs {
		dirs[dir] = filepath.Join(aside, outsideDir, strconv.Itoa(i))
	}
	for _, dir := range dirs {
		err = errors.Join(err, os.MkdirAll(dir, 0o700))
	}
	if err == nil {
		err = fetch(dirs)
	}
	return "the workspace was moved or replaced, or its copy is gone, so the sandbox's last changes do not land; they go to " + msg.Quote(aside), err
}
