package store

import (
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A Ticket is one piece of work, on a branch of each of some repositories.
type Ticket struct {
	Name string `json:"name"`
	// Root is the user's directory whose paddock.mod leads: the one with the includes, or the first checkout.
	Root  string `json:"root"`
	Repos []Repo `json:"repos"`
}

// A Repo is one repository of a Ticket. Its paths are real.
type Repo struct {
	Name string `json:"name"`
	// Origin is the user's checkout, and GitDir its common git directory. The ticket's sandbox can write neither.
	Origin string `json:"origin"`
	GitDir string `json:"git_dir"`
	// Worktree is the ticket's folder, with a .git of its own. All in it is hostile.
	Worktree string `json:"worktree"`
	Branch   string `json:"branch"`
	// Base is the name of the branch that the work is meant for, such as main.
	Base string `json:"base"`
	// Remote is where Base comes from, or empty if the repository has none.
	Remote string `json:"remote,omitempty"`
	// Tip is the commit at which paddock last left Branch in GitDir. It is empty until the Worktree is there.
	Tip string `json:"tip,omitempty"`
	// Pushed is the commit that paddock last pushed as Branch.
	Pushed string `json:"pushed,omitempty"`
}

// workDir holds the tickets' folders. It is none of the Store's directories, as those are never visible inside.
func workDir(h host.Host) string {
	dir := filepath.Join(h.Home, ".local/share/paddock/work")
	if base := h.Getenv("PADDOCK_HOME"); base != "" {
		dir = filepath.Join(base, "work")
	} else if data := h.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		dir = filepath.Join(data, "paddock/work")
	}
	return dir
}

// TicketDir returns the real path of the directory for a ticket's folders. It makes all but that directory.
func TicketDir(h host.Host, id ID) (string, error) {
	dir, err := prepare(workDir(h))
	return filepath.Join(dir, strings.Replace(id.String(), "/", "+", 1)), err
}

// TicketAt returns the sandbox that a real path would belong to, if it lies in a ticket's directory.
func TicketAt(h host.Host, path string) (ID, bool) {
	dir, err := filepath.EvalSymlinks(workDir(h))
	rest, within := strings.CutPrefix(path, dir+"/")
	if err != nil || !within {
		return ID{}, false
	}
	name, _, _ := strings.Cut(rest, "/")
	id, err := ParseID(strings.Replace(name, "+", "/", 1))
	return id, err == nil
}

// Workspace is what the ticket's sandbox works on: its one folder, or the directory that holds several.
func (t *Ticket) Workspace() string {
	if len(t.Repos) == 1 {
		return t.Repos[0].Worktree
	}
	return filepath.Dir(t.Repos[0].Worktree)
}

// RemoveFolder removes a tree that a sandbox has had, whatever its modes and depth.
func RemoveFolder(dir string) error { return removeTree(dir) }
