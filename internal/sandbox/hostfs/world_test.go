package hostfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const script = "#!/bin/sh\n"

// A world is a made-up machine in a directory. In its paths and texts, "~" is the home and "^" is its root.
type world struct {
	*testing.T
	root string
	host host.Host
	opts Options
	view View
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	// The name is short, for the sake of sockets.
	dir, err := os.MkdirTemp("", "v")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	root, err := filepath.EvalSymlinks(dir)
	check(t, err)
	home := root + "/home/ann"
	w := &world{T: t, root: root, host: host.Host{UID: 4321, GID: 4321, Home: home, RealHome: home, Untrusted: []string{home + "/work"}}}
	w.make("^/etc/resolv.conf", "^/etc/hosts", "^/etc/passwd", "^/etc/group", "~/work/main.c", "~/.ssh/id_rsa", "~/notes.txt")
	return w
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) abs(s string) string {
	return strings.NewReplacer("~", w.host.RealHome, "^", w.root).Replace(s)
}

// make creates "PATH" (a file), "PATH*" (a script), "PATH = TEXT" and "PATH -> LINK". A text that starts with #! is executable.
func (w *world) make(specs ...string) {
	for _, s := range specs {
		path, text, _ := strings.Cut(w.abs(s), " = ")
		path, link, isLink := strings.Cut(path, " -> ")
		if rest, ok := strings.CutSuffix(path, "*"); ok {
			path, text = rest, script
		}
		check(w.T, os.MkdirAll(filepath.Dir(path), 0o755))
		mode := fs.FileMode(0o644)
		switch {
		case isLink:
			check(w.T, os.Symlink(link, path))
			continue
		case text == "":
			text = "data\n"
		case strings.HasPrefix(text, "#!"):
			mode = 0o755
		}
		check(w.T, os.WriteFile(path, []byte(text), mode))
	}
}

func (w *world) build(env ...string) {
	w.Helper()
	for _, entry := range env {
		w.host.Environ = append(w.host.Environ, w.abs(entry))
	}
	var err error
	w.view, err = build(w.host, w.opts, w.root)
	check(w.T, err)
	for _, m := range w.view.Mounts {
		if m.Writable || m.Kind == layout.Bind && !w.host.Trusts(m.Source) {
			w.Errorf("bad mount: %+v", m)
		}
		if resolved, _ := filepath.EvalSymlinks(m.Source); m.Kind == layout.Bind && resolved != m.Source {
			w.Errorf("the source %s is no real path", m.Source)
		}
		if above := w.mountAt(parent(m.Target)); above.Kind == layout.Symlink {
			w.Errorf("%s lies below the link %s", m.Target, above.Target)
		}
	}
	w.lacks("~/.ssh/id_rsa", "~/notes.txt")
}

// mountAt returns the entry that decides what is at path. The private home is an empty Tmpfs here.
func (w *world) mountAt(path string) (found layout.Mount) {
	for _, m := range append(slices.Clone(w.view.Mounts), layout.Mount{Kind: layout.Tmpfs, Target: w.host.RealHome}) {
		if host.Within(m.Target, path) && len(m.Target) >= len(found.Target) {
			found = m
		}
	}
	return found
}

// read returns what a program inside would find in a file, or "".
func (w *world) read(path string) string {
	at := "/"
	for rest := w.abs(path); rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(at, name)
		m, link := w.mountAt(next), ""
		switch m.Kind {
		case layout.Symlink:
			link = m.Source
		case layout.Bind:
			link, _ = os.Readlink(m.Source + next[len(m.Target):])
		}
		if link == "" {
			at = next
			continue
		}
		if rest = link + "/" + rest; filepath.IsAbs(link) {
			at = "/"
		}
	}
	m := w.mountAt(at)
	if m.Kind != layout.Bind {
		return string(m.Data)
	}
	if slices.ContainsFunc(m.Covers, func(c layout.Cover) bool { return host.Within(filepath.Join(m.Target, c.Path), at) }) {
		return ""
	}
	data, _ := os.ReadFile(m.Source + at[len(m.Target):])
	return string(data)
}

func (w *world) has(paths ...string) {
	w.Helper()
	for _, path := range paths {
		if w.read(path) == "" {
			w.Errorf("%s is not visible", path)
		}
	}
}

func (w *world) lacks(paths ...string) {
	w.Helper()
	for _, path := range paths {
		if w.read(path) != "" {
			w.Errorf("%s is visible", path)
		}
	}
}

func (w *world) getenv(name string) (value string) {
	for _, v := range w.view.Env {
		if v.Name == name {
			value = v.Value
		}
	}
	return value
}

func (w *world) equal(got, want string) {
	w.Helper()
	if want = w.abs(want); got != want {
		w.Errorf("got %q, want %q", got, want)
	}
}
