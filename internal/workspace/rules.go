package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
)

// A rule is one of the user's patterns, in the syntax of filepath.Match. One with a wildcard and no slash
// is a name in any directory. Any other is a path from the workspace's top.
type rule string

const wildcards = `*?[\`

func (r rule) floats() bool {
	return strings.ContainsAny(string(r), "*?[") && !strings.ContainsAny(strings.TrimSuffix(string(r), "/"), `/\`)
}

// matches takes a path from the workspace's top.
func (r rule) matches(name string) bool {
	if r.floats() {
		name = filepath.Base(name)
	}
	ok, _ := filepath.Match(filepath.Clean(string(r)), name)
	return ok
}

// Patterns turns what the user typed in Dir into patterns for spec.Guards.
//
// The name of a file that exists means that file, even with a wildcard in it. For a guard it stays
// a pattern too, or a sandbox could lift the mask *.pem by making a file of that name.
func (w Workspace) Patterns(typed string, guard layout.Guard) ([]string, error) {
	_, err := os.Lstat(from(w.Dir, typed))
	first, err := w.pattern(typed, guard, err == nil)
	if second, bad := w.pattern(typed, guard, false); guard != "" && bad == nil && second != first {
		return []string{first, second}, err
	}
	return []string{first}, err
}

func (w Workspace) pattern(typed string, guard layout.Guard, exists bool) (string, error) {
	if typed == "" {
		return "", hint.With(errors.New("no path"), "name a path in the workspace, or a pattern such as '*.pem'")
	}
	path := filepath.Clean(from(w.Dir, typed))
	if _, err := filepath.Match(typed, ""); !exists && (err != nil || strings.Contains(typed, "**")) {
		return "", hint.With(errors.New("not a pattern"), "use *, ? and [a-z]; a pattern with no slash, such as '*.pem', applies in each directory")
	}
	if !exists && rule(typed).floats() {
		return typed, nil
	}
	// The workspace may have been named through a link.
	for dir := path; dir != "/" && !host.Within(w.Root, path); dir = filepath.Dir(dir) {
		if target, err := filepath.EvalSymlinks(dir); err == nil && target == w.Root {
			path = w.Root + path[len(dir):]
		}
	}
	switch {
	case host.Within(path, w.Root):
		return "", hint.With(fmt.Errorf("%s holds the whole workspace, %s", path, w.Root),
			"name a path in it; --level strict makes all of it read-only")
	case !host.Within(w.Root, path):
		return "", hint.With(fmt.Errorf("%s is outside the workspace, %s", path, w.Root),
			"guards apply only in the workspace; of other directories, --share just the parts that may be seen")
	case guard == layout.Mask && host.Within(path, w.Dir):
		return "", hint.With(fmt.Errorf("%s holds the current directory, %s", path, w.Dir), "start in another directory")
	}
	// Only what the user typed can be a wildcard, and not even that in the name of a file that exists.
	literal := path
	for !exists && !host.Within(literal, w.Dir) {
		literal = filepath.Dir(literal)
	}
	var pattern strings.Builder
	for _, c := range []byte(literal[len(w.Root):]) {
		if strings.IndexByte(wildcards, c) >= 0 {
			pattern.WriteByte('\\')
		}
		pattern.WriteByte(c)
	}
	return "." + pattern.String() + path[len(literal):], nil
}

// matching returns the first of the rules that matches path, or "".
func (w Workspace) matching(rules []string, path string) string {
	if len(rules) > 0 && path != w.Root && host.Within(w.Root, path) {
		for _, r := range rules {
			if rule(r).matches(path[len(w.Root)+1:]) {
				return r
			}
		}
	}
	return ""
}

// asked returns the guard that the user's rules give to path, or "".
func (w Workspace) asked(path string) layout.Guard {
	switch {
	case w.matching(w.Guards.Mask, path) != "":
		return layout.Mask
	case w.matching(w.Guards.Protect, path) != "":
		return layout.Protect
	}
	return ""
}

// exposed reports whether the user has lifted the guards from path, or from a directory above it.
func (p *planner) exposed(path string) bool {
	found := false
	for ; len(p.Guards.Expose) > 0 && host.Within(p.Root, path); path = filepath.Dir(path) {
		for i, r := range p.Guards.Expose {
			if p.matching(p.Guards.Expose[i:i+1], path) != "" {
				p.lifted[r], found = true, true
			}
		}
	}
	return found
}

// expand returns the paths that a rule may name from the top, however deep. They need not exist.
func (p *planner) expand(r string) []string {
	paths := []string{p.Root}
	for part := range strings.SplitSeq(filepath.Clean(r), "/") {
		var next []string
		for _, dir := range paths {
			if !strings.ContainsAny(part, wildcards) {
				next = append(next, dir+"/"+part)
			} else if n := p.resolve(dir); n.isDir() && p.writable(n.path) {
				p.globbed[n.path] = true
				for _, entry := range p.listAll(n.path) {
					if ok, _ := filepath.Match(part, entry.Name()); ok {
						next = append(next, dir+"/"+entry.Name())
					}
				}
			}
		}
		paths = next
	}
	return paths
}

// guardAsked applies the rules that name a path. The scan applies the others.
func (p *planner) guardAsked() {
	for _, r := range slices.Concat(p.Guards.Mask, p.Guards.Protect) {
		if !rule(r).floats() {
			for _, path := range p.expand(r) {
				p.guard(path)
			}
		}
	}
}

// checkExposed refuses a rule that lifts no guard, now or from a path that may appear.
func (p *planner) checkExposed() {
	for _, r := range p.Guards.Expose {
		path := filepath.Join(p.Root, r)
		for dir := filepath.Dir(path); host.Within(p.Root, dir) && p.err == nil; dir = filepath.Dir(dir) {
			if t, name := p.locate(dir); strength(t.covers[name]) > strength(layout.Pin) {
				p.err = hint.With(fmt.Errorf("--expose %s: all of %s is guarded", filepath.Clean(r), p.show(dir)), "write --expose "+p.show(dir))
			}
		}
		builtIn := slices.ContainsFunc(patterns[:], func(pat pattern) bool { return rule(r).matches(pat.name) })
		possible := builtIn || notable(filepath.Base(path)) || classify(path) != "" || p.asked(path) != "" || p.absent[path]
		if !p.lifted[r] && !possible && p.err == nil {
			p.err = hint.With(fmt.Errorf("--expose %s: no guard applies to it", filepath.Clean(r)), "check the path, or leave the flag out")
		}
	}
}
