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

// A sandbox on another machine can outlast its run, with work that has yet to reach the copy. These functions take that work in.

const (
	// reservationName, in a slot, is a link to the record of such a sandbox. It counts for as long as that record exists.
	reservationName = "reserved"
	// slotTimeout is how long Fill waits for another command to let go of the copy.
	slotTimeout = 5 * time.Second
)

// A Fetch writes a sandbox's work into a copy. dirs holds the directory of the copy for the workspace and for each
// git directory outside it, by their real paths. What it has written lands even if it fails.
type Fetch func(dirs map[string]string) error

// Reserve keeps the copy from other runs, and from being removed, until the file or directory at record is gone.
func (g *Gate) Reserve(record string) error {
	link := filepath.Join(g.dir, reservationName)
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

// Fill has fetch write into the copy that is reserved for record, and lands that under the settings of the copy's last run.
// If that copy is gone, or its workspace was moved, nothing lands and the work is kept aside. It returns lines for the user.
func Fill(ctx context.Context, o Options, record string, fetch Fetch) (lines []string, err error) {
	filled := false
	fill := func(g *Gate) error {
		filled = true
		if err := errors.Join(g.recover(ctx, purpose{}), g.openRepositories(), g.setBusy()); err != nil {
			return err
		}
		g.refreshRules()
		defer g.tellLeftovers()
		return g.fill(ctx, fetch)
	}
	for _, s := range slotsOf(o.Box) {
		if !s.isReservedFor(record) {
			continue
		}
		lines, err = withIdle(o, s, fill)
		for began := time.Now(); errors.Is(err, ErrInUse) && time.Since(began) < slotTimeout; {
			time.Sleep(retryAfter)
			lines, err = withIdle(o, s, fill)
		}
		if filled || err != nil {
			return lines, err
		}
	}
	line, err := fillAside(o, record, fetch)
	return append(lines, line), err
}

// FillFresh is Fill for a sandbox that never had a copy. fetch gets one that is up to date, and the guards are those of o.
func FillFresh(ctx context.Context, o Options, fetch Fetch) ([]string, error) {
	g, lines, err := Open(ctx, o)
	if err != nil {
		return lines, err
	}
	g.mu.Lock()
	err = g.fill(ctx, fetch)
	g.mu.Unlock()
	last, closeErr := g.Close(true)
	return append(lines, last...), errors.Join(err, closeErr)
}

// fill needs a copy that is marked as busy, so that a kill loses nothing that was fetched.
func (g *Gate) fill(ctx context.Context, fetch Fetch) error {
	dirs := map[string]string{g.Root: g.files}
	if g.repos != nil {
		for _, dir := range g.settings.GitDirs {
			dirs[string(dir)] = g.outsideCopy(string(dir))
		}
	}
	err := fetch(dirs)
	g.lookAtEverything()
	return errors.Join(err, g.flush(ctx, purpose{idle: true}))
}

// fillAside gives fetch empty directories among the stranded copies.
func fillAside(o Options, record string, fetch Fetch) (line string, err error) {
	aside := filepath.Join(o.Box.Dir, StrandedDir, filepath.Base(record))
	dirs := map[string]string{o.Root: filepath.Join(aside, filesDir)}
	for i, dir := range o.GitDirs {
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
