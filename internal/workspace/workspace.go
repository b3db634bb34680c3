// Package workspace finds the project that a sandbox works on. The packages below it keep the sandbox's copy of that project:
// start with gate.
//
// Everything in a workspace is hostile, and an earlier run may have arranged it for this one.
// So nothing found there can bring more of the host inside.
package workspace

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/workspace/git"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A Workspace is the part of the host where a sandbox's changes land. Its paths are real.
type Workspace struct {
	// Root is the git top level, or else the directory asked for. Dir is that directory.
	Root, Dir string
	// GitDirs are the git directories outside Root that come along.
	GitDirs []string
	Guards  spec.Guards
}

// Find returns the workspace around dir. It does not run git.
func Find(h host.Host, dir string) (Workspace, error) {
	dir, links, err := realDir(dir)
	if err != nil {
		return Workspace{}, msg.WithHint(fmt.Errorf("no workspace: %w", err), "cd to a project and try again")
	}
	// A sandbox that started in a subdirectory can put a link in its place, for the next start by that path.
	for _, link := range links {
		if top, _ := topLevel(h, filepath.Dir(link.Path)); top != "" && !host.Within(top, dir) {
			return Workspace{}, msg.WithHint(fmt.Errorf("no workspace: %s is a link that a sandbox can change, and leads out of its repository", msg.Escape(link.Path)),
				"if you mean "+msg.Escape(dir)+", go there by its own name")
		}
	}
	if what := unfit(h, dir); what != "" {
		return Workspace{}, msg.WithHint(fmt.Errorf("%s cannot be a workspace: it %s", msg.Escape(dir), what),
			"cd to a project, or make a directory for this work")
	}
	top, linked := topLevel(h, dir)
	w := Workspace{Root: cmp.Or(top, dir), Dir: dir}
	if linked {
		if gitDir := git.LinkedDir(top); gitDir != "" && !host.Within(top, gitDir) && unfit(h, gitDir) == "" {
			w.GitDirs = []string{gitDir}
		}
	}
	return w, nil
}

// topLevel returns the nearest directory from dir upward that has a .git, or "", and whether that is a file.
// Any .git ends the search, valid or not: if breaking one moved the search on, a sandbox could widen its workspace.
func topLevel(h host.Host, dir string) (top string, linked bool) {
	for top = dir; unfit(h, top) == ""; top = filepath.Dir(top) {
		if info, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			return top, info.Mode().IsRegular()
		}
	}
	return "", false
}

// realDir also returns the links on the way.
func realDir(dir string) (string, []host.Link, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", nil, err
	}
	dir, links, err := host.Host{}.Resolve(dir)
	if err != nil {
		return "", nil, err
	}
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		err = &os.PathError{Op: "open", Path: dir, Err: syscall.ENOTDIR}
	}
	return dir, links, err
}

var (
	// sharedDirs can hold a project, but cannot be one. The longest match here or in systemTrees decides.
	sharedDirs = [...]string{
		"/home", "/media", "/mnt", "/opt", "/srv", "/tmp", "/var", "/var/lib", "/var/tmp",
		"/run/media", "/usr/src", "/usr/local/src", "/usr/home",
		"/Users", "/Volumes", "/private", "/private/tmp", "/private/var",
	}
	systemTrees = [...]string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/nix", "/proc", "/run", "/sbin", "/sys", "/usr",
		"/Library", "/System", "/private/etc",
	}
	keyDirs = [...]string{".ssh", ".gnupg", ".aws", ".kube"}
)

// unfit says why dir must not be handed to a sandbox, or returns "".
func unfit(h host.Host, dir string) string {
	const system = "is a system directory"
	switch {
	case dir == "/" || slices.Contains(sharedDirs[:], dir):
		return system
	case isSame(dir, h.RealHome) || isSame(dir, h.Home):
		return "is your home directory"
	case isWithin(dir, h.RealHome) || isWithin(dir, h.Home):
		return "holds your home directory"
	case slices.ContainsFunc(keyDirs[:], func(name string) bool { return isWithin(filepath.Join(h.RealHome, name), dir) }):
		return "holds your keys"
	}
	for ; dir != "/" && dir != h.RealHome && !slices.Contains(sharedDirs[:], dir); dir = filepath.Dir(dir) {
		if slices.Contains(systemTrees[:], dir) {
			return system
		}
	}
	return ""
}

// isSame reports whether two paths name one directory. Where they differ only as rules.Fold allows, the file system decides.
func isSame(a, b string) bool {
	if a == b || rules.Fold(a) != rules.Fold(b) {
		return a == b
	}
	// Some file systems give each spelling an inode of its own, so the times are compared too.
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && (os.SameFile(first, second) || first.ModTime().Equal(second.ModTime()))
}

// isWithin reports whether path is dir or lies below it, under any spelling.
func isWithin(dir, path string) bool {
	for ; path != "/" && path != "."; path = filepath.Dir(path) {
		if isSame(dir, path) {
			return true
		}
	}
	return dir == "/"
}
