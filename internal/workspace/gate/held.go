package gate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// Held is what waits for review.
type Held struct {
	Files []Difference
	Refs  []git.RefChange
}

// IsEmpty reports whether nothing does.
func (h Held) IsEmpty() bool { return len(h.Files)+len(h.Refs) == 0 }

// ListHeld returns what waits for review in the copies of the workspace, whether their sandboxes run or not. It changes nothing.
func ListHeld(ctx context.Context, o Options) (held Held, _ error) {
	for _, s := range busySlots(o) {
		if !isUnderReview(s) {
			continue
		}
		o.Box = s.box
		g := newGate(o, s.dir, nil)
		err := g.attach()
		if err == nil {
			err = g.openRepositories()
		}
		if err == nil {
			g.refreshRules()
			held.Files = append(held.Files, g.differences(ctx)...)
			if g.repos != nil {
				held.Refs = append(held.Refs, g.repos.Pending()...)
			}
		}
		g.letGo()
		if err != nil && !errors.Is(err, ErrMoved) {
			return Held{}, fmt.Errorf("reading the copy of %s: %s", s.box.ID, msg.Escape(err.Error()))
		}
	}
	return held, ctx.Err()
}

// differences lists what the copy has changed since the base.
func (g *Gate) differences(ctx context.Context) (found []Difference) {
	var mu sync.Mutex
	var p *pass
	p = g.newPass(ctx, purpose{boundary: true, list: func(e *entry) {
		d := g.difference(e.path, e.has(hidden|altered), func() (*safefs.Content, error) { return readPath(g.files, e.path) })
		d.Bulk = p.bulkOf(e.in)
		if p.loanAt(e.path) != nil && !e.copyNow.IsDir() || p.isBulk(e.in, e.name) && e.has(isDir) {
			d.Bulk = e.path
		}
		mu.Lock()
		defer mu.Unlock()
		found = append(found, d)
	}})
	p.run(&todo{scope: copyTree})
	for _, l := range g.settings.Loans {
		if at := p.searchCopy(l); l.lost && at != "" {
			found = append(found, g.differencesInMoved(string(l.Path), at)...)
		}
	}
	slices.SortFunc(found, func(a, b Difference) int { return strings.Compare(a.Path, b.Path) })
	return found
}

// differencesInMoved lists the move of a lent directory, and what the sandbox has written in it.
func (g *Gate) differencesInMoved(from, to string) []Difference {
	nothing := func() (*safefs.Content, error) { return nil, nil }
	found := []Difference{{Path: to, Bulk: to + ", moved there from " + from, Old: nothing, New: nothing}}
	upper, err := g.copyTop.Walk(to, false)
	if err != nil {
		return found
	}
	defer upper.Close()
	_ = upper.WalkTree(to, func(parent *safefs.Dir, dir string, name safefs.Entry) (bool, error) {
		path := safefs.Join(dir, name.Name)
		info, _ := parent.Stat(name.Name)
		if n := g.base.find(from + path[len(to):]); info.IsFile() && (n == nil || n.copy != stampOf(info)) {
			found = append(found, Difference{Path: path, Old: nothing, New: func() (*safefs.Content, error) { return readPath(g.files, path) }})
		}
		return name.IsDir, nil
	})
	return found
}

// differsFromBase reports whether the copy has any change that has not landed. It does not look at the user's files.
func (g *Gate) differsFromBase() bool {
	var differs func(n *node, dir *safefs.Dir, path string) bool
	differs = func(n *node, dir *safefs.Dir, path string) bool {
		names, err := dir.List()
		return err != nil || slices.ContainsFunc(names, func(name safefs.Entry) bool {
			child := n.child(name.Name)
			info, _ := dir.Stat(name.Name)
			if l := g.loanAt(safefs.Join(path, name.Name)); stampOf(info) == 0 || l != nil && l.Kind == private {
				return false
			} else if child != nil && child.has(repository) {
				return false
			} else if child == nil || !info.IsDir() {
				return child == nil || stampOf(info) != child.copy
			}
			sub, err := dir.Sub(name.Name)
			if err != nil {
				return true
			}
			defer sub.Close()
			return differs(child, sub, safefs.Join(path, name.Name))
		})
	}
	return differs(g.base, g.copyTop, "") || g.commitsWait()
}

// commitsWait reports whether the copy's git directory was written after the gate's last sync of it.
func (g *Gate) commitsWait() bool {
	synced, err := os.Stat(filepath.Join(g.dir, gitStateDir))
	if err != nil {
		return false
	}
	inCopy, _ := g.copyTop.Stat(".git")
	return inCopy.IsDir() && inCopy.Mtime > synced.ModTime().UnixNano()
}
