package gate

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A sandbox has one copy for each of its runs that overlap. Each lies in a slot, a directory that its gate keeps locked.
const (
	// SlotsDir, in a sandbox's directory, holds them.
	SlotsDir = "copies"
	// StrandedDir, beside it, holds the copies that have work for a workspace that is no longer there.
	StrandedDir = "stranded"
	// keptSlots is how many stay when they are not in use.
	keptSlots = 2
	maxSlots  = 1000

	// These lie in a slot.
	filesDir     = "files"
	outsideDir   = "outside"
	tempDir      = "tmp"
	workDir      = "work"
	gitStateDir  = "git"
	droppedDir   = "dropped"
	baseName     = "base"
	settingsName = "settings.json"

	// busyDir, in the History's directory, names each copy of the workspace that may have changes that have not landed.
	busyDir = "busy"

	// version covers all that is in a slot.
	version = 1
)

// settings are what a copy was last used with. They let any later command land its changes.
type settings struct {
	Version int `json:"version"`
	// Identity is that of the workspace, Copy that of the copy, and Boot that of the machine's run.
	Identity safefs.Identity `json:"identity"`
	Copy     safefs.Identity `json:"copy"`
	Boot     string          `json:"boot"`
	GitDirs  []store.Path    `json:"git_dirs,omitempty"`
	Guards   guards          `json:"guards"`
	Direct   []store.Path    `json:"direct,omitempty"`
	Review   bool            `json:"review,omitempty"`
	Wall     string          `json:"wall"`
	CanLend  bool            `json:"can_lend,omitempty"`
	Loans    []*loan         `json:"loans,omitempty"`
	// Links are the user's links that have guarded names.
	Links []store.Path `json:"links,omitempty"`
	// Checked is a digest of the rules under which every file was last looked at, and the others are of what the user has
	// been told is kept out, and is the sandbox's own.
	Checked string `json:"checked,omitempty"`
	Told    string `json:"told,omitempty"`
	ToldOwn string `json:"told_own,omitempty"`
}

// guards is the stored form of spec.Guards.
type guards struct {
	Protect []string     `json:"protect,omitempty"`
	Mask    []string     `json:"mask,omitempty"`
	Expose  []string     `json:"expose,omitempty"`
	Git     spec.GitMode `json:"git,omitempty"`
}

func guardsOf(g spec.Guards) guards {
	return guards{Protect: g.Protect, Mask: g.Mask, Expose: g.Expose, Git: g.Git}
}

func (g guards) spec() spec.Guards {
	return spec.Guards{Protect: g.Protect, Mask: g.Mask, Expose: g.Expose, Git: g.Git}
}

func storedPaths(paths []string) (stored []store.Path) {
	for _, path := range paths {
		stored = append(stored, store.Path(path))
	}
	return stored
}

// slotName keeps the copies that have no repository apart from those that have.
func slotName(mode spec.GitMode, index int) string {
	if mode == spec.GitHidden {
		return "nogit-" + strconv.Itoa(index)
	}
	return strconv.Itoa(index)
}

// lockFreeSlot returns the first slot that no other run has.
func lockFreeSlot(o Options) (string, *safefs.Lock, error) {
	for index := range maxSlots {
		dir := filepath.Join(o.Box.Dir, SlotsDir, slotName(o.Guards.Git, index))
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", nil, err
		}
		lock, err := lockSlot(dir)
		if err == nil && isReserved(dir) {
			lock.Release()
		} else if err == nil {
			return dir, lock, nil
		} else if !errors.Is(err, safefs.ErrLocked) && !errors.Is(err, fs.ErrNotExist) {
			return "", nil, err
		}
	}
	return "", nil, msg.WithHint(fmt.Errorf("the sandbox has %d runs at once", maxSlots), "let some end, or use paddock up and paddock exec")
}

// lockSlot fails with safefs.ErrLocked also if the slot's last holder has just removed it.
func lockSlot(dir string) (*safefs.Lock, error) {
	before, err := os.Lstat(dir)
	if err != nil {
		return nil, err
	}
	lock, err := safefs.LockPath(dir, safefs.Exclusive|safefs.NoWait)
	if err != nil {
		return nil, err
	}
	if after, err := os.Lstat(dir); err != nil || !os.SameFile(before, after) {
		lock.Release()
		return nil, safefs.ErrLocked
	}
	return lock, nil
}

// isSpare reports whether a slot is one of those that go when their run ends.
func isSpare(dir string) bool {
	index, _ := strconv.Atoi(strings.TrimPrefix(filepath.Base(dir), "nogit-"))
	return index >= keptSlots && !isReserved(dir)
}

func (g *Gate) outsideCopy(gitDir string) string {
	sum := sha256.Sum256([]byte(gitDir))
	return filepath.Join(g.dir, outsideDir, fmt.Sprintf("%x", sum[:8]))
}

// loadSettings fails with fs.ErrNotExist for a slot that has no copy yet.
func (g *Gate) loadSettings() error {
	path := filepath.Join(g.dir, settingsName)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, &g.settings)
	switch {
	case g.settings.Version > version:
		return msg.WithHint(fmt.Errorf("%s %w", path, store.ErrNewer), "upgrade paddock")
	case err != nil || g.settings.Version < 1 || slices.Contains(g.settings.Loans, nil):
		g.settings = settings{}
		return errDamagedBase
	}
	g.savedSettings = data
	return nil
}

func (g *Gate) saveSettings() error {
	g.settingsMu.Lock()
	defer g.settingsMu.Unlock()
	data, err := json.Marshal(&g.settings)
	if err != nil || bytes.Equal(data, g.savedSettings) {
		return err
	}
	if err := safefs.WriteCache(filepath.Join(g.dir, settingsName), data); err != nil {
		return err
	}
	g.savedSettings = data
	return nil
}

// busyFile is there from before a sandbox can write the copy until all that it wrote has landed.
func (g *Gate) busyFile() string {
	return filepath.Join(g.History.Dir(), busyDir, g.Box.ID.Namespace+"+"+g.Box.ID.Name+"+"+filepath.Base(g.dir))
}

func (g *Gate) isBusy() bool {
	_, err := os.Lstat(g.busyFile())
	return err == nil
}

// setBusy gives the file some content, so that its removal makes room for the sandbox's record when it is stopped on a full disk.
func (g *Gate) setBusy() error {
	write := func() error { return os.WriteFile(g.busyFile(), []byte(g.dir+"\n"), 0o600) }
	err := write()
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.MkdirAll(filepath.Dir(g.busyFile()), 0o700), write())
	}
	return err
}

func (g *Gate) clearBusy() error {
	if err := os.Remove(g.busyFile()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// A slot names one copy.
type slot struct {
	box store.Sandbox
	dir string
}

// busySlots lists the copies of the workspace, of any sandbox, that are in use or have changes that have not landed.
func busySlots(o Options) (slots []slot) {
	dir := filepath.Join(o.History.Dir(), busyDir)
	files, _ := os.ReadDir(dir) // it is not there before the first start
	for _, file := range files {
		parts := strings.Split(file.Name(), "+")
		if len(parts) != 3 {
			continue
		}
		box, err := o.Store.Find(store.ID{Namespace: parts[0], Name: parts[1]})
		s := slot{box, filepath.Join(box.Dir, SlotsDir, parts[2])}
		if _, missing := os.Lstat(s.dir); errors.Is(missing, fs.ErrNotExist) {
			_ = os.Remove(filepath.Join(dir, file.Name())) // its sandbox was destroyed
		} else if err == nil && string(box.Record.Workspace) == o.Root {
			slots = append(slots, s)
		}
	}
	return slots
}

// slotsOf lists all the copies of one sandbox.
func slotsOf(box store.Sandbox) (slots []slot) {
	dirs, _ := os.ReadDir(filepath.Join(box.Dir, SlotsDir)) // it is not there before the first start
	for _, dir := range dirs {
		slots = append(slots, slot{box, filepath.Join(box.Dir, SlotsDir, dir.Name())})
	}
	return slots
}

// clearSlot removes what a slot holds.
func (g *Gate) clearSlot() error {
	dir, err := safefs.OpenDir(g.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	// Without its base, what is left after a kill is not taken for a copy.
	if err := dir.RemoveAll(baseName); err != nil {
		return err
	}
	names, err := dir.List()
	for _, name := range names {
		err = errors.Join(err, dir.RemoveAll(name.Name))
	}
	return err
}
