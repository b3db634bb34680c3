package gate

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// maxCovers bounds the mounts that make --protect read-only. Past it, a change to such a path still goes to quarantine.
const maxCovers = 4096

// Mounts returns what shows the copy at the workspace's path: first its files, then its git directories and the objects that are lent.
func (g *Gate) Mounts(writable bool) []layout.Mount {
	g.mu.Lock()
	defer g.mu.Unlock()
	files := layout.Mount{Kind: layout.Bind, Source: g.files, Target: g.Root, Writable: writable, Private: true, Gated: true, Covers: g.covers()}
	for i, l := range g.settings.Loans {
		if l.isMounted() {
			files.Lent = append(files.Lent, layout.Loan{
				Path: string(cmp.Or(l.MovedTo, l.Path)), Lower: g.Root + "/" + string(l.Path), Work: filepath.Join(g.work, strconv.Itoa(i)),
			})
		}
	}
	mounts := []layout.Mount{files}
	if g.repos == nil {
		return mounts
	}
	for _, dir := range g.GitDirs {
		mounts = append(mounts, layout.Mount{Kind: layout.Bind, Source: g.outsideCopy(dir), Target: dir, Writable: writable, Private: true, Gated: true})
	}
	return append(mounts, g.repos.Lend()...)
}

// covers makes the paths that the user has protected read-only.
func (g *Gate) covers() (covers []layout.Cover) {
	if len(g.Guards.Protect) == 0 {
		return nil
	}
	g.base.walk("", func(dir string, n *node) bool {
		path := safefs.Join(dir, n.name)
		shown := n.copy != 0 || n.user != 0 && !n.has(hidden|repository) && g.isLent(path)
		if !shown || g.isDirect(path) || len(covers) == maxCovers {
			return false
		} else if !g.rules.ReadOnly(path) {
			return true
		}
		if info, _ := g.copyTop.StatPath(path); !info.IsLink() {
			covers = append(covers, layout.Cover{Path: path, Guard: layout.Protect})
		}
		return false
	})
	return covers
}

func (g *Gate) isLent(path string) bool {
	return slices.ContainsFunc(g.settings.Loans, func(l *loan) bool { return l.isMounted() && l.MovedTo == "" && safefs.Under(string(l.Path), path) })
}

func (g *Gate) isDirect(path string) bool {
	return slices.Contains(g.settings.Direct, store.Path(path))
}

// makeWorkDirs gives each overlay the empty directory that it needs, and removes those of the last start.
func (g *Gate) makeWorkDirs() error {
	slot, err := safefs.OpenDir(g.dir)
	if err != nil {
		return err
	}
	defer slot.Close()
	// The kernel may still be clearing the last sandbox away, so what stays is no obstacle.
	_ = slot.RemoveAll(workDir)
	litter, _ := g.temp.List()
	for _, name := range litter {
		_ = g.temp.RemoveAll(name.Name)
	}
	g.holdLowers()
	g.work = filepath.Join(g.dir, workDir, rand.Text()[:8])
	for i, l := range g.settings.Loans {
		if !l.isMounted() {
			continue
		} else if err := os.MkdirAll(filepath.Join(g.work, strconv.Itoa(i)), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// removeMountPoints removes the empty files and directories that the last guest made to mount something on.
func (g *Gate) removeMountPoints() {
	for _, path := range g.settings.Direct {
		parent, name := safefs.Split(string(path))
		dir, err := g.copyTop.Walk(parent, false)
		if n := g.base.find(string(path)); err != nil || n != nil && n.copy != 0 {
			dir.Close()
			continue
		}
		if info, _ := dir.Stat(name); info.IsDir() {
			_ = dir.RemoveDir(name) // one that is not empty is the sandbox's
		} else if info.IsRegular() && info.Size == 0 {
			_ = dir.Remove(name)
		}
		dir.Close()
	}
}

// Unlent tells the gate which loans the guest could not mount, before any command has started.
func (g *Gate) Unlent(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.giveUpLoans(func(l *loan) bool { return slices.Contains(paths, string(cmp.Or(l.MovedTo, l.Path))) })
	g.tellKeptOut()
	return g.saveSettings()
}

func (g *Gate) giveUpLoans(pick func(*loan) bool) {
	p := g.newPass(context.Background(), purpose{idle: true})
	for _, l := range g.settings.Loans {
		if !l.isMounted() || !pick(l) {
			continue
		}
		upper, _ := g.copyTop.Walk(string(cmp.Or(l.MovedTo, l.Path)), false)
		_, name := safefs.Split(string(l.Path))
		// What waits for review must not become private, and so be forgotten.
		p.giveUpLoan(l, g.base.make(string(l.Path)), upper, hasBulkName(name) && !g.unsettled)
		upper.Close()
	}
}

// tellLeftovers says what stays in the copy at the end of a run.
func (g *Gate) tellLeftovers() {
	if g.holdsForReview() {
		g.notes.add("the changes wait for review: paddock diff%s shows them, paddock sync%[1]s lands them, and paddock undo%[1]s drops them", g.Pick)
	} else if !g.schedule.isEmpty() {
		g.notes.add("not everything has landed; it is kept, and the next paddock command in %s tries again", msg.Quote(g.Root))
	}
}

func fingerprint(lists ...[]string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", lists)))[:32]
}

// ownBinary stands for the built-in lists of names, which another build of paddock may have changed.
var ownBinary = sync.OnceValue(func() string {
	path, _ := os.Executable()
	info, err := os.Stat(path)
	if err != nil {
		return rand.Text()
	}
	return host.Stamp("", info)
})

// rulesDigest changes with anything that decides which files the sandbox gets.
func (g *Gate) rulesDigest() string {
	guards := g.settings.Guards
	return fingerprint(guards.Mask, guards.Expose, guards.Protect, g.found.Mask, g.Direct, []string{ownBinary()})
}

func (g *Gate) isSecretName(path string, isDir bool) bool {
	return g.rules.Secret(path, isDir) != secrets.None
}

// showProgress calls Progress from the first second on, until stop is called.
func (g *Gate) showProgress() (stop func()) {
	if g.Progress == nil {
		return func() {}
	}
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for wait := time.Second; ; wait = min(2*wait, 5*time.Second) {
			select {
			case <-time.After(wait):
				g.Progress(g.copied.Load())
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}

// Beside lists the worktrees that the sandbox has made outside the workspace, by their paths inside.
func (g *Gate) Beside() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.repos == nil {
		return nil
	}
	return g.repos.Beside()
}
