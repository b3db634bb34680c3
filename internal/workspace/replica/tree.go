package replica

import (
	"crypto/rand"
	"maps"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// asideMark begins what is added to the name of the sandbox's version of a file. The gate names its conflicts likewise.
const asideMark = ".paddock-sync-"

// A tree is what the host knows of both sides of a Tree.
type tree struct {
	Tree
	covers map[string]layout.Guard
	near   *side
	// base is nil until the first sync.
	base *base
	far  listing
	// farListed is set while far is all that the sandbox has listed, so that it need only send changes.
	farListed bool
	// farSize counts the bytes of the paths in far.
	farSize int
	// pending has every path on which the two sides and the base may not all agree.
	pending pathSet
	// suffixes has those of the conflicts that are not over. A file that keeps changing then gets only one second name.
	suffixes map[string]string
	// unread has the host's paths that the user knows to be left out.
	unread pathSet

	// The rest is for one sync.
	open bool
	// unsettled is set while it needs a round.
	unsettled bool
	// told holds what the user is to hear, by path.
	told map[string]telling
}

func newTree(from Tree, r *Replica) *tree {
	t := &tree{
		Tree: from, covers: map[string]layout.Guard{}, near: newSide(nil, r.listener), far: listing{},
		pending: pathSet{}, suffixes: map[string]string{}, unread: pathSet{},
	}
	for _, c := range t.Covers {
		if c.Guard != layout.Pin && t.covers[c.Path] != layout.Mask {
			t.covers[c.Path] = c.Guard
		}
	}
	t.near.scope = scope{ignores: t.Ignores, project: t.Project, git: t.Git, carries: t.Carries, tracked: pathSet{}, own: pathSet{}}
	for _, path := range t.Own {
		t.near.own[path] = true
	}
	if t.IsFile {
		t.near.only = filepath.Base(t.Source)
	}
	t.near.hides = func(path string) (masked, secret bool) {
		return t.covers[path] == layout.Mask, t.Project && r.Secret != nil && r.Secret(path)
	}
	return t
}

// load reads the base, and takes it for what both sides have until they are listed.
func (t *tree) load(dir string) (err error) {
	if t.base != nil {
		return nil
	}
	if t.base, err = loadBase(filepath.Join(dir, t.name())); err != nil {
		return err
	}
	t.near.seen, t.far = make(listing, len(t.base.pairs)), make(listing, len(t.base.pairs))
	for path, p := range t.base.pairs {
		t.near.seen.set(path, entry{p.near, p.stamp})
		t.setFar(path, p.far)
		if p.near != p.far {
			t.pending[path] = true
		}
	}
	return nil
}

// openRoot opens the host's side anew. One tree may lie in another, where the sandbox can put a link on the way to it.
func (t *tree) openRoot() (err error) {
	top := t.Source
	if t.Dir != "" {
		top = t.Dir
	}
	if t.IsFile {
		top = filepath.Dir(top)
	}
	t.near.root, err = safefs.OpenReal(top)
	t.open = err == nil
	return err
}

func (t *tree) setFar(path string, v version) {
	if t.far[path].kind != absent {
		t.farSize -= len(path)
	}
	if v.kind != absent {
		t.farSize += len(path)
	}
	t.far.set(path, entry{version: v})
}

// guarded reports whether the sandbox may not change a path.
func (t *tree) guarded(path string) bool {
	for above := path; above != ""; above, _ = safefs.Split(above) {
		if t.covers[above] != "" {
			return true
		}
	}
	return t.IsFile && (path != t.near.only || t.far[path].kind != file)
}

func (t *tree) suffix(path string) string {
	if t.suffixes[path] == "" {
		t.suffixes[path] = asideMark + strings.ToLower(rand.Text()[:6])
	}
	return t.suffixes[path]
}

func (t *tree) forgetStuck() {
	maps.DeleteFunc(t.told, func(_ string, told telling) bool { return told.what == stuck })
}

// forgetSettled takes out of pending the paths on which all agree.
func (t *tree) forgetSettled() {
	unsettled := pathSet{}
	for path := range t.pending {
		t.base.setStamp(path, t.near.seen[path])
		n, f, was := t.near.seen[path].version, t.far[path].version, t.base.pairs[path]
		if n != f || n != was.near || f != was.far || n.kind == unread {
			unsettled[path] = true
		} else {
			delete(t.suffixes, path)
			delete(t.unread, path)
		}
	}
	t.pending = unsettled
}

// tellUnread tells of a path of the host's that cannot be sent, once for as long as that lasts.
func (t *tree) tellUnread() {
	for path := range t.pending {
		if t.near.seen[path].kind == unread && !t.unread[path] {
			t.told[path], t.unread[path] = telling{what: unsent, why: errUnread}, true
		}
	}
}

// awaitRules asks for another round if this one changes what is ignored, and leaves to it what the host ignores for now.
func (t *tree) awaitRules(m *merge) {
	if !t.Project || len(t.far) == 0 {
		return
	}
	for _, changes := range []map[string]change{m.bring, m.send} {
		for path := range changes {
			_, name := safefs.Split(path)
			t.unsettled = t.unsettled || name == ".gitignore"
		}
	}
	if t.unsettled {
		maps.DeleteFunc(m.bring, func(path string, _ change) bool { return m.near.at(path).kind == ignored })
		maps.DeleteFunc(m.findings, func(path string, _ finding) bool { return m.near.at(path).kind == ignored })
	}
}

// lacksObjects reports whether the sandbox has objects that it could not list, such as a pack that is too large.
func (t *tree) lacksObjects() bool {
	for path, told := range t.told {
		if told.what == stuck && (t.near.role(path) == object || t.near.role(path+"/name") == object) {
			return true
		}
	}
	return false
}
