package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// editorDirs are made by editors on their own, so they are covered where they appear.
var editorDirs = [...]string{".vscode", ".idea"}

func isEditorDir(path string) bool {
	return slices.Contains(editorDirs[:], strings.ToLower(filepath.Base(path)))
}

// moves reports whether this is a look during or after a run that could have planted something.
func (p *planner) moves() bool { return p.run != nil && p.run.running != nil }

// unguarded reports whether the user has lifted the guard that path is about to get.
func (p *planner) unguarded(path string) bool {
	return p.inGit && p.Guards.Git == spec.GitOpen || p.exposed(path)
}

// hold protects a file that decides what the host runs. If it was planted, it goes to quarantine and hold returns false.
func (p *planner) hold(n node) bool {
	if !p.writable(n.path) {
		return true
	}
	if p.moves() && !p.lenient && !p.unguarded(n.path) && p.planted(n) {
		if top := p.newRepoOf(n.path); top == "" || p.final && !p.isCheckedOut(top, n) {
			p.take(n.path, nil, "appeared during the run")
		}
		return false
	}
	p.known[n.path] = true
	p.cover(n.path, layout.Protect)
	return true
}

// planted tells a new path from an old one that the user has only now named in a config or a link.
func (p *planner) planted(n node) bool {
	base, name := &p.run.base, filepath.Base(n.path)
	switch {
	case base.known.holds(n.path):
		return false
	case base.absent.holds(n.path):
		return true
	case base.cut && !p.changed(n):
		return false
	}
	return classify(n.path) != "" || notable(name) || isHookName(name) || p.asked(n.path) != ""
}

// changed reports whether a file was made, moved or written since the baseline. No program can set that time back.
func (p *planner) changed(n node) bool {
	return n.exists() && changeTime(n.info).After(p.run.base.since)
}

// newRepoOf returns the top of the repository in a new directory that holds path, or "". A checkout there is left whole until the sweep.
func (p *planner) newRepoOf(path string) string {
	for dir := filepath.Dir(path); p.writable(dir) && !p.run.base.dirs[dir]; dir = filepath.Dir(dir) {
		if git := dir + "/.git"; p.lstat(git).exists() && !p.run.base.repos[git] && !p.run.base.known[git] {
			return dir
		}
	}
	return ""
}

// isCheckedOut reports whether a file in a new worktree is the same as the workspace's own protected one.
func (p *planner) isCheckedOut(top string, n node) bool {
	original := p.Root + n.path[len(top):]
	if !n.isFile() || !p.run.base.known[original] {
		return false
	}
	want, wantErr := regular.Read(p.openFile, original, maxSnapshot)
	got, err := regular.Read(p.openFile, n.path, maxSnapshot)
	return wantErr == nil && err == nil && bytes.Equal(got, want)
}

// take moves a path to quarantine. A failure does not stop the search for others.
func (p *planner) take(path string, substitute []byte, why string) {
	t, name := p.locate(path)
	if t == nil || name == "." || p.run.base.known[path] || p.exposed(path) {
		return
	}
	recorded, err := quarantine.In(p.stateDir).Take(t.root, name, substitute)
	p.nodes[path] = node{}
	t.forget()
	if err == nil {
		p.observe("quarantined", path, why)
	}
	switch shown := p.show(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		p.stuck = fmt.Errorf("cannot move %s to quarantine: %w", text.Escape(path), err)
	case !recorded:
		p.run.report("the quarantine is full, so %s was renamed in place, to %s*", shown, quarantine.AsidePrefix)
	case strings.HasSuffix(path, "/.claude/settings.local.json"):
		p.run.report("%s, where Claude Code saves your choices but also finds hooks, is in quarantine: `paddock restore %s` keeps it", shown, p.typed(path))
	default:
		p.run.report("%s %s, and is in quarantine: `paddock restore %s` puts it back", shown, why, p.typed(path))
	}
}

// typed spells a path as an argument in the user's directory.
func (p *planner) typed(path string) string {
	if rel, err := filepath.Rel(p.Dir, path); err == nil && !strings.HasPrefix(rel, "-") {
		path = rel
	}
	return text.Quote(path)
}

// reopen gives the owner's rights back to a directory that was closed during the run, which would hide a plant.
func (p *planner) reopen(dir string) bool {
	t, name := p.locate(dir)
	if t == nil || !p.moves() || !p.first("reopen", dir) {
		return false
	}
	n := p.lstat(dir)
	if !n.isDir() || !p.changed(n) {
		return false
	}
	mode := n.info.Mode()
	if t.root.Chmod(name, mode|0o500) != nil {
		return false
	}
	p.undo = append(p.undo, func() { _ = t.root.Chmod(name, mode) })
	return true
}
