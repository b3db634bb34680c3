// Package workspace finds the project that a sandbox works on, and decides which paths in it are guarded.
//
// Everything in a workspace is hostile, and an earlier run may have arranged it for this one.
// So nothing found there can bring more of the host inside, or lift a mask.
package workspace

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
)

// A Workspace is the part of the host that a sandbox can write. Its paths are real.
type Workspace struct {
	// Root is the git top level, or else the directory asked for. Dir is that directory.
	Root, Dir string
	// GitDirs are the git directories outside Root that come along, writable.
	GitDirs []string
	// Folders says that each directory in Root is a project, and is scanned as deep as a workspace.
	Folders bool

	Guards spec.Guards
	// ReadOnly mounts all of it read-only. Frozen adds that no share lets the sandbox write to any part of it.
	ReadOnly, Frozen bool
	// Nested says that programs inside can make namespaces, and shed their covers there.
	Nested bool
	// Observe, if set, is told of each path that is "quarantined", "masked" or "covered" once a run has begun.
	Observe func(action, path, why string)
}

func (w Workspace) observe(action, path, why string) {
	if w.Observe != nil {
		w.Observe(action, path, why)
	}
}

// Find returns the workspace around dir. It does not run git.
func Find(h host.Host, dir string) (Workspace, error) {
	dir, links, err := realDir(dir)
	if err != nil {
		return Workspace{}, hint.With(fmt.Errorf("no workspace: %w", err), "cd to a project and try again")
	}
	// A sandbox that started in a subdirectory can put a link in its place, for the next start by that path.
	for _, link := range links {
		if top, _ := topLevel(h, filepath.Dir(link.Path)); top != "" && !host.Within(top, dir) {
			return Workspace{}, hint.With(fmt.Errorf("no workspace: %s is a link that a sandbox can change, and leads out of its repository", text.Escape(link.Path)),
				"if you mean "+text.Escape(dir)+", go there by its own name")
		}
	}
	if what := unfit(h, dir); what != "" {
		return Workspace{}, hint.With(fmt.Errorf("%s cannot be a workspace: it %s", text.Escape(dir), what),
			"cd to a project, or make a directory for this work")
	}
	top, linked := topLevel(h, dir)
	w := Workspace{Root: cmp.Or(top, dir), Dir: dir}
	if linked {
		if gitDir := linkedGitDir(top); gitDir != "" && !host.Within(top, gitDir) && unfit(h, gitDir) == "" {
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
	case dir == h.RealHome || dir == h.Home:
		return "is your home directory"
	case host.Within(dir, h.RealHome) || host.Within(dir, h.Home):
		return "holds your home directory"
	case slices.ContainsFunc(keyDirs[:], func(name string) bool { return host.Within(filepath.Join(h.RealHome, name), dir) }):
		return "holds your keys"
	}
	for ; dir != "/" && dir != h.RealHome && !slices.Contains(sharedDirs[:], dir); dir = filepath.Dir(dir) {
		if slices.Contains(systemTrees[:], dir) {
			return system
		}
	}
	return ""
}

// linkedGitDir returns the git directory that top's .git file needs, if that directory names top in turn.
// A sandbox can write such a file, but not the link back in a repository that it never had.
func linkedGitDir(top string) string {
	pointer, ok := strings.CutPrefix(lineIn(top, ".git"), gitFilePrefix)
	if !ok {
		return ""
	}
	dir, err := filepath.EvalSymlinks(from(top, pointer))
	if err != nil {
		return ""
	}
	// The links back are compared as text: git writes real paths there, and a link on the way could be the sandbox's.
	common := ""
	if back := lineIn(dir, "gitdir"); back != "" {
		// The place decides which repository a worktree belongs to. Its commondir is not asked.
		if parent := filepath.Dir(dir); filepath.Base(parent) == "worktrees" && filepath.Clean(from(dir, back)) == top+"/.git" {
			common = filepath.Dir(parent)
		}
	} else {
		for _, name := range configFiles {
			back := lastValue(parseConfig(fileIn(dir, name)), "core.worktree")
			if back != "" && filepath.Clean(from(dir, back)) == top {
				common = dir
			}
		}
	}
	// Without the test of its name, a sandbox could dress up a directory with secrets in it as a repository.
	named := strings.HasSuffix(common, ".git") || strings.HasSuffix(common, "/.bare") ||
		strings.Contains(common, ".git/modules/") || strings.Contains(common, ".git/worktrees/") ||
		strings.Contains(common, "/.bare/worktrees/")
	if !named || lineIn(common, "HEAD") == "" {
		return ""
	}
	return common
}

// fileIn returns a small file's content, or "" if it cannot be had.
func fileIn(dir, name string) string {
	// The suffix makes the open fail on a FIFO, where it would block.
	root, err := os.OpenRoot(dir + "/.")
	if err != nil {
		return ""
	}
	defer root.Close()
	data, _ := regular.Read(root.OpenFile, name, maxFile)
	return string(data)
}

func lineIn(dir, name string) string { return trimLine(fileIn(dir, name)) }

// trimLine reads a file that holds one path as git does, which stops at a NUL.
func trimLine(s string) string {
	s, _, _ = strings.Cut(strings.TrimRight(s, "\r\n"), "\x00")
	return s
}

// from makes path absolute without cleaning it, since ".." after a link is not lexical.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}
