// Package workspace finds the project directory that a sandbox works on. Start with [Find]. The packages below this one
// manage the sandbox's copy of the project, and gate is the one to read first.
//
// Everything in a workspace is untrusted, because an earlier sandbox may have prepared it to attack the next one. So
// nothing that is found in a workspace may expose more of the host to the sandbox.
package workspace

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A Workspace is the part of the host where a sandbox's changes land. Its paths contain no symlinks.
type Workspace struct {
	// Dir is the directory that was passed to Find. Root is the top of the git working tree around it, or Dir if there
	// is none.
	Root, Dir string
	// GitDirs are the git directories outside Root that the sandbox also needs, as for a linked worktree or a
	// submodule.
	GitDirs []string
	Guards  spec.Guards
}

// Find returns the workspace around dir. It does not run git.
func Find(h host.Host, dir string) (Workspace, error) {
	dir, links, err := realDir(dir)
	if err != nil {
		return Workspace{}, msg.WithHint(fmt.Errorf("no workspace: %w", err), "cd to a project and try again")
	}
	// A sandbox can replace a subdirectory with a symlink, so that the next start by the same path opens another
	// directory.
	for _, link := range links {
		if top, _ := topLevel(h, filepath.Dir(link.Path)); top != "" && !host.Within(top, dir) {
			return Workspace{}, msg.WithHint(fmt.Errorf("no workspace: %s is a link that a sandbox can change, and leads out of its repository", msg.Escape(link.Path)),
				"if you mean "+msg.Escape(dir)+", cd to that path and try again")
		}
	}
	if what := unsuitableReason(h, dir); what != "" {
		return Workspace{}, msg.WithHint(fmt.Errorf("%s cannot be a workspace: it %s", msg.Escape(dir), what),
			"cd to a project, or make a directory for this work")
	}
	top, hasGitfile := topLevel(h, dir)
	w := Workspace{Root: cmp.Or(top, dir), Dir: dir}
	if hasGitfile {
		gitDir := git.LinkedDir(top)
		if gitDir != "" && !host.Within(top, gitDir) && unsuitableReason(h, gitDir) == "" {
			w.GitDirs = []string{gitDir}
		}
	}
	return w, nil
}

// topLevel returns the nearest directory at or above dir that has a .git, or "". hasGitfile is true if that .git is a
// regular file.
//
// Any .git ends the search, even an invalid one. Otherwise a sandbox could enlarge its workspace by damaging the .git.
func topLevel(h host.Host, dir string) (top string, hasGitfile bool) {
	for top = dir; unsuitableReason(h, top) == ""; top = filepath.Dir(top) {
		if info, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			return top, info.Mode().IsRegular()
		}
	}
	return "", false
}

// realDir returns the absolute path of a directory without symlinks, and the symlinks that it followed.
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
	// sharedDirs may contain a workspace, but cannot be one. The longest match here or in systemTrees decides.
	sharedDirs = [...]string{
		"/home", "/media", "/mnt", "/opt", "/srv", "/tmp", "/var", "/var/lib", "/var/tmp",
		"/run/media", "/usr/src", "/usr/local/src", "/usr/home",
		"/Users", "/Volumes", "/private", "/private/tmp", "/private/var",
	}
	// systemTrees can neither be nor contain a workspace.
	systemTrees = [...]string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/nix", "/proc", "/run", "/sbin", "/sys", "/usr",
		"/Library", "/System", "/private/etc",
	}
	// keyDirs are the directories in the user's home that hold credentials.
	keyDirs = [...]string{".ssh", ".gnupg", ".aws", ".kube"}
)

// unsuitableReason returns the reason why dir must not be given to a sandbox, or "" if it may be. The reason continues a sentence
// that starts with "it".
func unsuitableReason(h host.Host, dir string) string {
	const system = "is a system directory"
	switch {
	case dir == "/" || slices.Contains(sharedDirs[:], dir):
		return system
	case isSameDir(dir, h.RealHome) || isSameDir(dir, h.Home):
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

// isSameDir reports whether two paths name the same directory. If they differ only in ways that rules.Fold ignores, such
// as case, it asks the file system.
func isSameDir(a, b string) bool {
	if a == b {
		return true
	}
	if rules.Fold(a) != rules.Fold(b) {
		return false
	}
	// Some file systems give each spelling an inode of its own, so the times are compared too.
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && (os.SameFile(first, second) || first.ModTime().Equal(second.ModTime()))
}

// isWithin reports whether path is dir or lies below it, under any spelling.
func isWithin(dir, path string) bool {
	for ; path != "/" && path != "."; path = filepath.Dir(path) {
		if isSameDir(dir, path) {
			return true
		}
	}
	return dir == "/"
}
