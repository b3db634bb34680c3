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
}

// A planner collects one Plan. Its first error stops all further work.
type planner struct {
	Workspace
	host     host.Host
	stateDir string
	trees    []*tree

	nodes     map[string]node
	done      map[string]bool
	steps     int
	bytesRead int
	indexRead int64
	err       error

	user    config          // the user's and the system's git settings
	repos   map[string]repo // by top level
	found   []string        // what the scan met, relative to Root
	secrets []node          // masked, unless git tracks them
	notices []string
}

// Plan decides the guards for the paths that exist now, and sets git up for use inside.
// It changes nothing in the workspace. stateDir is this sandbox's own, lasting, and out of its reach.
func (w Workspace) Plan(ctx context.Context, h host.Host, stateDir string) (Plan, error) {
	dirs := append([]string{w.Root}, w.GitDirs...)
	h.Untrusted = slices.Concat(h.Untrusted, dirs)
	p := &planner{
		Workspace: w, host: h, stateDir: stateDir,
		nodes: map[string]node{}, done: map[string]bool{}, repos: map[string]repo{},
	}
	for _, dir := range dirs {
		if host.Within(dir, stateDir) {
			return Plan{}, hint.With(fmt.Errorf("%s holds paddock's own state", text.Escape(dir)),
				"cd to a project, or set PADDOCK_HOME to a directory outside this one")
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			p.fail(dir, err)
			return Plan{}, p.err
		}
		defer root.Close()
		p.trees = append(p.trees, &tree{dir, root, map[string]layout.Guard{}})
	}

	p.guardGit()
	p.scan()
	standIns := p.guardSecrets(ctx)
	if p.err != nil {
		return Plan{}, p.err
	}
	files, env := p.gitInside(ctx)

	plan := Plan{Env: env}
	for _, t := range p.trees {
		plan.Mounts = append(plan.Mounts,
			layout.Mount{Kind: layout.Bind, Source: t.path, Target: t.path, Writable: true, Covers: fewest(t.covers)})
	}
	plan.Mounts = slices.Concat(plan.Mounts, standIns, files)
	if plan.Notices = p.notices; len(p.notices) > maxNotices {
		plan.Notices = append(p.notices[:maxNotices:maxNotices], fmt.Sprintf("and %d more about the workspace", len(p.notices)-maxNotices))
	}
	return plan, errors.Join(p.err, ctx.Err())
}

func strength(g layout.Guard) int {
	return slices.Index([]layout.Guard{layout.Pin, layout.Protect, layout.Mask}, g)
}

// cover guards a real path, if the sandbox can write there. Of two guards on one path the stronger holds.
func (p *planner) cover(path string, guard layout.Guard) {
	t, name := p.locate(path)
	if t == nil || name == "." || strength(guard) <= strength(t.covers[name]) {
		return
	}
	n := p.lstat(path)
	if !n.exists() || guard == layout.Pin && !n.isDir() {
		return
	}
	if len(path) >= maxPath {
		p.fail(p.Root, syscall.ENAMETOOLONG)
	}
	if t.covers[name] = guard; len(t.covers) > maxCovers {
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
