package git

import (
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// Options describe the two sides of a Mirror. A path that is not absolute is a slash path from the workspace's top.
type Options struct {
	// Host runs the user's own git.
	Host host.Host
	// Root and Copy are the real paths of the workspace and of the sandbox's copy of it.
	Root, Copy string
	// Outside maps each git directory outside Root to the directory of its copy, which is mounted at the real path inside.
	Outside map[string]string
	// Shared lists the directories that the sandbox sees at their real paths. With nil, the last list still holds.
	Shared []string
	// StateDir lasts, and is private to this copy. SharedDir lasts, and is shared by all the user's sandboxes.
	StateDir, SharedDir string
	// Open lets config and hooks land too.
	Open bool
	// Segment returns the directory for the undo log of the current checkpoint. It is called only when something lands.
	Segment func() (string, error)
	// Watch asks for a call of Touch(key) whenever an entry of the real directory dir changes. It may be nil.
	Watch func(key, dir string)
	// Twin reports whether a file is the same on both sides, and fills in both stats. It must be safe for concurrent use.
	Twin func(path string, user, copy *unix.Stat_t) bool
	// IsProtected reports whether a change to a path of the workspace goes to quarantine. It may be nil.
	IsProtected func(path string) bool
	// Notify shows the user a line, which is already escaped.
	Notify func(line string)
	// LendDir is where the sandbox finds the object stores that Lend returns. It defaults to layout.RunDir+"/objects".
	LendDir string
	// AlwaysLend lends a small store too, so that the mounts stay the same as it grows. A saved machine needs that.
	AlwaysLend bool
}

// A Pass says what one call of Sync is to do.
type Pass struct {
	// All looks at every repository, and not only at those that were touched.
	All bool
	// Land lets the sandbox's changes reach the user. Without it, changes are only carried inward.
	Land bool
	// Boundary says that a command starts or has ended, so nothing is put off.
	Boundary bool
	// Idle says that no process of the sandbox exists.
	Idle bool
	// Quarantined lists the paths whose sandbox version, or deletion, is held back.
	Quarantined []string
	// Altered lists the files that show stand-ins inside.
	Altered []string
}

// A Result says what a call of Sync did.
type Result struct {
	// Again says that something was locked or put off, so Sync should be called again soon.
	Again bool
	// Changed says that an index, a ref, a config or the state of an operation changed on either side.
	Changed bool
	// Entries lists the .git entries that Sync made, moved or removed on either side.
	Entries []string
}

// Protected lists what the user's git would run, or read as config, from the workspace.
type Protected struct {
	// Paths are files and directories of the workspace.
	Paths []string
	// HookDirs are the relative values of core.hooksPath, which apply in every worktree.
	HookDirs []string
	// Programs are the relative paths of filters, monitors and the like, which also apply in every worktree.
	Programs []string
}

// A RefChange is a ref that differs. A value is a hash, "ref: NAME", or "" for a ref that does not exist.
type RefChange struct {
	// Repo is the git directory, such as ".git". It is absolute if it lies outside the workspace.
	Repo string
	// Name is "HEAD", or starts with "refs/".
	Name     string
	Old, New string
}

// Left names something that an undo did not take back.
type Left struct {
	Path, Why string
}
