package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
)

// Past these limits a start fails, since going on would leave something unguarded.
const (
	maxCovers    = 4096
	maxSteps     = 500_000 // path elements followed and files read
	maxBytesRead = 64 << 20
)

// maxNotices keeps a workspace from filling the terminal.
const maxNotices = 8

// A Plan is what a workspace adds to a sandbox.
type Plan struct {
	// Mounts holds the workspace, then its GitDirs, each with its covers, and then single files.
	Mounts []layout.Mount
	Env    []spec.Var
	// Notices are lines for the user, already escaped.
	Notices []string
	// Guard keeps the covers in force.
	Guard *Guard
}

// A planner collects one Plan. Its first error stops all further work.
type planner struct {
	Workspace
	host     host.Host
	stateDir string
	trees    []*tree

	ahead     map[string]listing
	listings  *listings
	nodes     map[string]node
	done      map[string]bool
	steps     int
	bytesRead int
	// indexRead counts the bytes of indexes that were read for secrets, and gitlinksRead those read for gitlinks.
	indexRead, gitlinksRead int64
	err                     error

	user    config          // the user's and the system's git settings
	repos   map[string]repo // by top level
	found   []string        // what the scan met, relative to Root
	secrets []node          // masked, unless git tracks them
	notices []string

	// baseline is what this look has met. sought holds every path in a tree that it asked for, watched every
	// directory that it depends on, and globbed those in which any new name may matter.
	baseline
	sought, watched, globbed set
	passed                   []string // directories that the scan did not enter
	lifted                   set      // the rules of Guards.Expose that have lifted a guard
	standIns                 set
	earlier                  []snapshot

	// run is set for a look during a run, and final too for the sweep after it.
	run   *Guard
	final bool
	// These say what is being followed: git's own files, a path whose new links are only covered, what lies below the scan,
	// or a gitlink of a repository that the start has guarded.
	inGit, lenient, deep, linked bool
	stuck                        error // why a plant could not be moved
	undo                         []func()
}

// newPlanner opens the trees. The caller must close it, even if it has an error.
func (w Workspace) newPlanner(h host.Host, stateDir string) *planner {
	dirs := append([]string{w.Root}, w.GitDirs...)
	h.Untrusted = slices.Concat(h.Untrusted, dirs)
	p := &planner{
		Workspace: w, host: h, stateDir: stateDir, baseline: newBaseline(), listings: &listings{byPath: map[string]listing{}},
		nodes: map[string]node{}, done: map[string]bool{}, repos: map[string]repo{},
		sought: set{}, watched: set{}, globbed: set{}, lifted: set{}, standIns: set{},
	}
	for _, dir := range dirs {
		if host.Within(dir, stateDir) {
			p.err = hint.With(fmt.Errorf("%s holds paddock's own state", text.Escape(dir)),
				"cd to a project, or set PADDOCK_HOME to a directory outside this one")
			break
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			p.fail(dir, err)
			break
		}
		p.trees = append(p.trees, &tree{path: dir, root: root, covers: map[string]layout.Guard{}})
	}
	return p
}

func (p *planner) close() {
	for _, undo := range slices.Backward(p.undo) {
		undo()
	}
	for _, t := range p.trees {
		t.forget()
		t.root.Close()
	}
}

func (p *planner) guardAll() {
	p.guardGit()
	p.guardAsked()
	p.scan()
}

// mounts reports whether a tree is there inside.
func (p *planner) mounts(t *tree) bool { return t.path == p.Root || p.Guards.Git != spec.GitHidden }

// plan decides the guards for the paths that exist now, and sets git up for use inside.
// It changes nothing in the workspace. stateDir is this sandbox's own, lasting, and out of its reach.
func (w Workspace) plan(ctx context.Context, h host.Host, stateDir string) (Plan, *planner, error) {
	p := w.newPlanner(h, stateDir)
	defer p.close()
	if p.err != nil {
		return Plan{}, nil, p.err
	}
	p.guardAll()
	standIns := p.guardSecrets(ctx)
	if p.checkExposed(); p.err != nil {
		return Plan{}, nil, p.err
	}
	if w.Nested {
		p.takeSnapshots()
	}
	files, env := p.gitInside(ctx)

	plan := Plan{Env: env}
	for _, t := range p.trees {
		if p.mounts(t) {
			plan.Mounts = append(plan.Mounts, layout.Mount{
				Kind: layout.Bind, Source: t.path, Target: t.path, Writable: !w.ReadOnly, Watched: true, Covers: fewest(t.covers),
			})
		}
	}
	plan.Mounts = slices.Concat(plan.Mounts, standIns, files)
	if plan.Notices = p.notices; len(p.notices) > maxNotices {
		plan.Notices = append(p.notices[:maxNotices:maxNotices], fmt.Sprintf("and %d more about the workspace", len(p.notices)-maxNotices))
	}
	return plan, p, errors.Join(p.err, ctx.Err())
}

func strength(g layout.Guard) int {
	return slices.Index([]layout.Guard{layout.Pin, layout.Protect, layout.Mask}, g)
}

// cover guards a real path, if the sandbox can write there. Of two guards on one path the stronger holds.
func (p *planner) cover(path string, guard layout.Guard) {
	t, name := p.locate(path)
	if t == nil || name == "." || strength(guard) <= strength(t.covers[name]) || p.unguarded(path) {
		return
	}
	n := p.lstat(path)
	if !n.exists() || guard == layout.Pin && !n.isDir() {
		return
	}
	if len(path) >= maxPath {
		p.fail(p.Root, syscall.ENAMETOOLONG)
	}
	if t.covers[name] = guard; len(t.covers) > maxCovers && p.run == nil {
		p.fail(path, fmt.Errorf("over %d paths need a guard", maxCovers))
	}
	p.checkNames(n)
}

// checkNames warns of a hard link, which no cover reaches.
func (p *planner) checkNames(n node) {
	if !n.isFile() {
		return
	}
	if st, ok := n.info.Sys().(*syscall.Stat_t); ok && st.Nlink > 1 {
		p.notice("%s has a hard link, which is not guarded: `find . -samefile %s` shows it", p.show(n.path), p.show(n.path))
	}
}

// fewest drops the covers that others make needless: each costs a mount.
func fewest(covers map[string]layout.Guard) []layout.Cover {
	var kept []layout.Cover
	pinned := map[string]bool{}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(covers))) {
		guard := covers[name]
		needed := guard != layout.Pin || !pinned[name]
		for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
			pinned[dir] = true
			needed = needed && strength(covers[dir]) < max(strength(guard), strength(layout.Protect))
		}
		if needed {
			kept = append(kept, layout.Cover{Path: name, Guard: guard})
		}
	}
	slices.Reverse(kept)
	return kept
}

// step counts one unit of work, and reports whether to go on.
func (p *planner) step() bool {
	if p.steps++; p.steps > maxSteps {
		p.fail(p.Root, errors.New("too many links and git files to follow"))
	}
	return p.err == nil
}

// first reports whether this is the first call with these words.
func (p *planner) first(words ...string) bool {
	key := strings.Join(words, "\x00")
	seen := p.done[key]
	p.done[key] = true
	return !seen && p.step()
}

func (p *planner) fail(path string, err error) {
	if p.err != nil {
		return
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	p.err = hint.With(fmt.Errorf("cannot guard the workspace: %s: %w", text.Escape(path), err),
		"look at that path, then repair or remove it")
}

func (p *planner) notice(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); p.first("notice", line) {
		p.notices = append(p.notices, line)
	}
}

// show spells a path for the user.
func (p *planner) show(path string) string {
	return text.Quote(strings.TrimPrefix(path, p.Root+"/"))
}
