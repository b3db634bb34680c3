package replica

import (
	"maps"
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A treeState is what the host knows about both sides of a Tree.
type treeState struct {
	Tree
	covers map[string]layout.Guard
	host   *side
	// base is nil until the first sync.
	base    *base
	sandbox listing
	// sandboxListed says that the sandbox field matches the sandbox's own listing, so only changes need to be sent.
	sandboxListed bool
	// sandboxPathBytes counts the bytes of the paths in the sandbox field.
	sandboxPathBytes int
	// pending holds every path on which the two sides and the base may disagree.
	pending pathSet
	// suffixes holds the suffix of each unresolved conflict, so that a file that keeps changing gets only one extra name.
	suffixes map[string]string
	// reportedUnread holds the host's unreadable paths that the user has been told about.
	reportedUnread pathSet

	// The remaining fields are reset for each sync.
	isOpen     bool
	needsRound bool
	// notices holds what the user is to be told, by path.
	notices map[string]notice
}

func newTree(from Tree, owner *Replica) *treeState {
	tree := &treeState{
		Tree: from, covers: map[string]layout.Guard{}, host: newSide(nil, owner.watcher), sandbox: listing{},
		pending: pathSet{}, suffixes: map[string]string{}, reportedUnread: pathSet{},
	}
	for _, c := range tree.Covers {
		if c.Guard != layout.Pin && tree.covers[c.Path] != layout.Mask {
			tree.covers[c.Path] = c.Guard
		}
	}
	tree.host.scope = scope{ignores: tree.Ignores, project: tree.Project, isGitDir: tree.Git, carries: tree.Carries, tracked: pathSet{}, own: pathSet{}}
	for _, path := range tree.Own {
		tree.host.own[path] = true
	}
	if tree.IsFile {
		tree.host.onlyName = filepath.Base(tree.Source)
	}
	tree.host.isHidden = func(path string) (masked, secret bool) {
		return tree.covers[path] == layout.Mask, tree.Project && owner.Secret != nil && owner.Secret(path)
	}
	return tree
}

// load reads the base, and assumes that both sides still have what it says until they are listed.
func (t *treeState) load(dir string) (err error) {
	if t.base != nil {
		return nil
	}
	if t.base, err = loadBase(filepath.Join(dir, t.name())); err != nil {
		return err
	}
	t.host.seen, t.sandbox = make(listing, len(t.base.pairs)), make(listing, len(t.base.pairs))
	for path, p := range t.base.pairs {
		t.host.seen.set(path, entry{p.host, p.stamp})
		t.setSandbox(path, p.sandbox)
		if p.host != p.sandbox {
			t.pending[path] = true
		}
	}
	return nil
}

// openRoot opens the host's side, and follows no link on the way. One tree may lie inside another, where the sandbox can plant a link.
func (t *treeState) openRoot() (err error) {
	top := t.Source
	if t.Dir != "" {
		top = t.Dir
	}
	if t.IsFile {
		top = filepath.Dir(top)
	}
	t.host.root, err = safefs.OpenReal(top)
	t.isOpen = err == nil
	return err
}

func (t *treeState) setSandbox(path string, v version) {
	if t.sandbox[path].kind != kindAbsent {
		t.sandboxPathBytes -= len(path)
	}
	if v.kind != kindAbsent {
		t.sandboxPathBytes += len(path)
	}
	t.sandbox.set(path, entry{version: v})
}

// guarded reports whether the sandbox is forbidden to change a path.
func (t *treeState) guarded(path string) bool {
	for above := path; above != ""; above, _ = safefs.Split(above) {
		if t.covers[above] != "" {
			return true
		}
	}
	return t.IsFile && (path != t.host.onlyName || t.sandbox[path].kind != kindFile)
}

// conflictSuffix returns the suffix for the sandbox's side of a conflict at path.
func (t *treeState) conflictSuffix(path string) string {
	if t.suffixes[path] == "" {
		t.suffixes[path] = rules.NewConflictSuffix()
	}
	return t.suffixes[path]
}

func (t *treeState) forgetFetchFailures() {
	maps.DeleteFunc(t.notices, func(_ string, n notice) bool { return n.problem == problemNotFetched })
}

// prunePending removes from t.pending the paths on which both sides and the base agree.
func (t *treeState) prunePending() {
	pending := pathSet{}
	for path := range t.pending {
		t.base.setStamp(path, t.host.seen[path])
		onHost, inSandbox := t.host.seen[path].version, t.sandbox[path].version
		was := t.base.pairs[path]
		allAgree := onHost == inSandbox && onHost == was.host && inSandbox == was.sandbox
		if allAgree && onHost.kind != kindUnread {
			delete(t.suffixes, path)
			delete(t.reportedUnread, path)
		} else {
			pending[path] = true
		}
	}
	t.pending = pending
}

// reportUnread adds a notice for each of the host's paths that cannot be read. A path is reported once while it stays that way.
func (t *treeState) reportUnread() {
	for path := range t.pending {
		if t.host.seen[path].kind == kindUnread && !t.reportedUnread[path] {
			t.notices[path] = notice{problem: problemNotSent, cause: errUnread}
			t.reportedUnread[path] = true
		}
	}
}

// deferUntilIgnoresSync asks for another round if this one changes a .gitignore. Changes to paths that the host still
// ignores are left for that round.
func (t *treeState) deferUntilIgnoresSync(merged *merge) {
	if !t.Project || len(t.sandbox) == 0 {
		return
	}
	for _, changes := range []map[string]change{merged.fetch, merged.send} {
		for path := range changes {
			_, name := safefs.Split(path)
			t.needsRound = t.needsRound || name == ".gitignore"
		}
	}
	if t.needsRound {
		maps.DeleteFunc(merged.fetch, func(path string, _ change) bool { return merged.host.at(path).kind == kindIgnored })
		maps.DeleteFunc(merged.problems, func(path string, _ problem) bool { return merged.host.at(path).kind == kindIgnored })
	}
}

// lacksObjects reports whether the sandbox has objects that it could not list, such as a pack that is too large.
func (t *treeState) lacksObjects() bool {
	for path, n := range t.notices {
		if n.problem == problemNotFetched && (t.host.role(path) == roleObject || t.host.role(path+"/name") == roleObject) {
			return true
		}
	}
	return false
}
