package gate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Open lands what earlier runs of the workspace have left, and returns a copy that is up to date. The caller must Close it.
// After an error it returns the lines that the user should see all the same.
func Open(ctx context.Context, o Options) (*Gate, []string, error) {
	for _, tree := range append([]string{o.Root}, o.GitDirs...) {
		if host.Within(tree, o.Store.State) {
			return nil, nil, msg.WithHint(fmt.Errorf("%s holds paddock's own state", msg.Escape(tree)),
				"cd to a project, or set PADDOCK_HOME to a directory outside this one")
		}
	}
	dir, lock, err := lockFreeSlot(o)
	if err != nil {
		return nil, nil, errNoCopy(err)
	}
	notes := Recover(ctx, o)
	g := newGate(o, dir, lock)
	if err := g.prepare(ctx); err != nil {
		defer g.letGo()
		if g.seeding {
			// Half a copy is of no use, and may be what has filled the disk.
			return nil, append(notes, g.strandNotes...), errNoCopy(errors.Join(err, g.clearSlot()))
		}
		return nil, append(notes, g.Report()...), errNoCopy(err)
	}
	if err := g.checkExposed(); err != nil {
		g.settings.Told = "" // the user has not been told
		_, closeErr := g.Close(true)
		return nil, append(notes, g.strandNotes...), errors.Join(err, closeErr)
	}
	return g, slices.Concat(notes, g.strandNotes, g.Report()), nil
}

func errNoCopy(err error) error {
	next := msg.Hint(err)
	if next == "" {
		next = "check that paddock's state directory is yours and has room; PADDOCK_HOME moves it"
	}
	return msg.WithHint(fmt.Errorf("making the sandbox's copy of the workspace: %w", err), next)
}

// attach opens both trees and the base. It fails with fs.ErrNotExist if the slot has no copy, and with ErrMoved.
func (g *Gate) attach() (err error) {
	if err = g.loadSettings(); err != nil {
		return err
	}
	if g.base, err = g.baseFile.load(); err != nil {
		return err
	}
	if err := g.openTrees(); err != nil {
		return err
	}
	// In a copy that was restored from a backup or moved to another disk, every stamp is wrong.
	if id, err := g.copyTop.Identity(); err != nil || id != g.settings.Copy {
		return errDamagedBase
	}
	g.paths.Store(int64(g.special.load(g.base)))
	return g.checkRoot()
}

func (g *Gate) openTrees() (err error) {
	temp := filepath.Join(g.dir, tempDir)
	if err := os.Mkdir(temp, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if g.temp, err = safefs.OpenDir(temp); err != nil {
		return err
	}
	g.spares.Store(time.Now().UnixNano())
	if g.copyTop, err = safefs.OpenDir(g.files); errors.Is(err, fs.ErrPermission) && os.Chmod(g.files, 0o700) == nil {
		g.copyTop, err = safefs.OpenDir(g.files)
	}
	if err != nil {
		return err
	}
	g.userTop, err = safefs.OpenDir(g.Root)
	if errors.Is(err, fs.ErrNotExist) {
		return g.checkRoot()
	}
	return err
}

// prepare makes the slot ready for a sandbox.
func (g *Gate) prepare(ctx context.Context) error {
	defer g.showProgress()()
	err := g.attach()
	switch {
	case err == nil:
		err = g.recover(ctx, purpose{})
	case errors.Is(err, fs.ErrNotExist) && !g.isBusy():
		err = g.begin()
	case errors.Is(err, ErrMoved), errors.Is(err, errDamagedBase), errors.Is(err, fs.ErrNotExist):
		if err = g.strand(err); err == nil {
			g.strandNotes = g.notes.take()
			err = g.begin()
		}
	}
	if err != nil {
		return err
	}
	g.knowsCopy = true
	g.unsettled = !g.schedule.isEmpty() || g.holdsForReview()
	if err := g.adopt(); err != nil {
		return err
	}
	what := userTree
	if g.unsettled {
		what |= copyTree
	}
	if g.settings.Checked != g.rulesDigest() {
		what |= verdicts
	}
	g.schedule.now("", what)
	if err := g.flush(ctx, purpose{idle: true, starting: true}); err != nil {
		return err
	}
	return g.finishPreparing()
}

// begin starts a copy from nothing.
func (g *Gate) begin() error {
	g.closeTrees()
	if err := g.clearSlot(); err != nil {
		return err
	}
	info, err := os.Stat(g.Root)
	if err != nil {
		return err
	}
	g.seeding, g.moved, g.base, g.savedSettings = true, nil, &node{state: state{flags: isDir}}, nil
	g.baseFile = baseFile{path: g.baseFile.path}
	g.settings = settings{Version: version}
	g.paths.Store(int64(g.special.load(g.base)))
	if err := errors.Join(g.clearBusy(), os.Mkdir(g.files, 0o700), os.Chmod(g.files, info.Mode().Perm()|0o700), g.openTrees()); err != nil {
		return err
	}
	if g.settings.Copy, err = g.copyTop.Identity(); err != nil {
		return err
	}
	g.settings.Identity, err = g.userTop.Identity()
	return err
}

// strand moves a copy out of the way that cannot be brought in step, if it may have work in it.
func (g *Gate) strand(cause error) error {
	if !g.isBusy() || errors.Is(cause, ErrMoved) && !g.differsFromBase() {
		return nil
	}
	aside := filepath.Join(g.Box.Dir, StrandedDir, strconv.FormatInt(time.Now().UnixNano(), 10))
	if err := os.MkdirAll(filepath.Dir(aside), 0o700); err != nil {
		return err
	}
	if err := os.Rename(g.files, aside); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	why := "it no longer fits its record"
	if errors.Is(cause, ErrMoved) {
		why = "the workspace was moved or replaced"
	}
	g.notes.add("the last run's copy may have changes that did not land, since %s; it is kept in %s", why, msg.Quote(aside))
	return nil
}

// recover lands what the copy has left from its last run, under that run's settings.
func (g *Gate) recover(ctx context.Context, why purpose) error {
	g.rebooted = g.settings.Boot != bootID()
	defer func() { g.rebooted = false }()
	if !g.isBusy() && !g.rebooted && why.discard == nil {
		return nil
	}
	if !g.isBusy() && why.discard == nil {
		// All had landed, so whatever differs now is damage, and the user's version goes in again.
		why.discard = func(e *entry) bool { return !e.has(quarantined) }
		if err := g.prepareToDrop(ctx, func(l *loan, at string) bool { return at != string(l.Path) }); err != nil {
			return err
		}
	}
	if err := g.openRepositories(); err != nil {
		return err
	}
	g.refreshRules()
	g.schedule.now("", copyTree)
	why.idle = true
	err := g.flush(ctx, why)
	if landed := g.landed.Swap(0); landed > 0 && why.release == nil {
		g.notes.add("the last run here did not end cleanly; its last changes have landed now")
	}
	return err
}

// adopt takes up the settings of the run that is about to start.
func (g *Gate) adopt() error {
	g.removeMountPoints()
	s := &g.settings
	if s.Review && !g.Review && g.unsettled {
		g.notes.add("changes from an earlier run wait for review, so those of this run do too\n  paddock sync%s lands them, and paddock undo%[1]s drops them", g.Pick)
	}
	g.sameWall = s.Wall == g.Wall
	s.Review, s.Wall, s.CanLend, s.Boot = g.Review || s.Review && g.unsettled, g.Wall, g.CanLend, bootID()
	s.GitDirs, s.Direct = storedPaths(g.GitDirs), storedPaths(g.Direct)
	s.Guards = guardsOf(g.Guards)
	g.startWatcher()
	if err := g.openRepositories(); err != nil {
		return err
	}
	g.rules = nil
	g.refreshRules()
	if g.seeding {
		return nil
	}
	return errors.Join(g.saveSettings(), g.setBusy())
}

func (g *Gate) finishPreparing() error {
	if err := g.schedule.failure(isDiskFull); err != nil {
		return err
	} else if g.reposFailure != nil && (g.seeding || isDiskFull(g.reposFailure)) {
		return g.reposFailure
	} else if g.exposedLoan.Load() {
		// The file system of the state directory takes no whiteouts, and so no overlay either.
		g.giveUpLoans(func(*loan) bool { return true })
		g.exposedLoan.Store(false)
	}
	if err := g.checkHidden(); err != nil {
		return err
	}
	g.settings.Checked = g.rulesDigest()
	g.tellKeptOut()
	if err := errors.Join(g.saveSettings(), g.baseFile.saveIfDue(g.base)); err != nil {
		return err
	}
	if g.seeding {
		g.seeding = false
		return errors.Join(g.setBusy(), g.makeWorkDirs())
	}
	return g.makeWorkDirs()
}

// checkHidden fails the start if a file that must be looked at again, and so may be a secret now, could not be.
func (g *Gate) checkHidden() error {
	if g.seeding || g.settings.Checked == g.rulesDigest() {
		return nil
	}
	if err := g.schedule.failure(func(err error) bool { return errors.Is(err, errWaitsWithSecret) }); err != nil {
		return msg.WithHint(errors.New("it has a file that this run is not to see, with a change that waits for review"),
			"land that with paddock sync"+g.Pick+", or drop it with paddock undo"+g.Pick)
	}
	for _, path := range g.schedule.paths() {
		inCopy, _ := g.copyTop.StatPath(path)
		if inCopy.Exists() && g.isSecretName(path, inCopy.IsDir()) {
			return msg.WithHint(fmt.Errorf("%s could not be taken out of it", msg.Quote(path)), "run the command again, or start afresh with paddock destroy")
		}
	}
	return nil
}
