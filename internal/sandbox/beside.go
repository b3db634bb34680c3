package sandbox

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Inside, the workspace's parent is part of the sandbox's own home. So `git worktree add ../x` works there, and nothing of it lands.

// maxBesideNames bounds the search of one directory for a file with something in it.
const maxBesideNames = 10_000

// Beside is work that a sandbox has put beside its workspace.
type Beside struct {
	// Inside is its path in the sandbox, and Kept where it is on the host.
	Inside, Kept string
	// changed is when its top last changed, in nanoseconds.
	changed int64
}

// WorkBeside lists what a sandbox has in the workspace's parent. In the home itself only repositories count.
func WorkBeside(h host.Host, box store.Sandbox) (work []Beside) {
	root := string(box.Record.Workspace)
	rel, inHome := strings.CutPrefix(root, h.RealHome+"/")
	home, err := safefs.OpenDir(box.Home())
	if err != nil || !inHome {
		home.Close()
		return nil
	}
	defer home.Close()
	parent, own := safefs.Split(rel)
	dir, err := home.Walk(parent, false)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.List()
	for _, name := range names {
		info, _ := dir.Stat(name.Name)
		gitFile, _ := dir.StatPath(name.Name + "/.git")
		head, _ := dir.StatPath(name.Name + "/.git/HEAD")
		isRepository := (gitFile.IsRegular() || head.Exists()) && !strings.HasPrefix(name.Name, ".")
		if name.Name != own && (isRepository || parent != "" && holdsWork(dir, name, info)) {
			path := safefs.Join(parent, name.Name)
			work = append(work, Beside{filepath.Join(h.RealHome, path), filepath.Join(box.Home(), path), info.Ctime})
		}
	}
	return work
}

// holdsWork tells work from the empty files and directories that the guest makes to mount something on.
func holdsWork(parent *safefs.Dir, name safefs.Entry, info safefs.Info) bool {
	dir, err := parent.Sub(name.Name)
	if err != nil {
		return info.IsRegular() && info.Size > 0
	}
	defer dir.Close()
	seen := 0
	err = dir.WalkTree("", func(parent *safefs.Dir, _ string, name safefs.Entry) (bool, error) {
		info, _ := parent.Stat(name.Name)
		if seen++; seen > maxBesideNames || info.IsRegular() && info.Size > 0 {
			return false, fs.ErrExist
		}
		return name.IsDir, nil
	})
	return errors.Is(err, fs.ErrExist)
}

// reportBeside names the work beside the workspace that is new since the last call, or since the start.
func (in *instance) reportBeside() (lines []string) {
	const most = 10
	in.besideMu.Lock()
	defer in.besideMu.Unlock()
	since := in.besideSince
	for _, work := range WorkBeside(in.Host, in.Box) {
		if work.changed > since && len(lines) < most {
			lines = append(lines, msg.Quote(work.Inside)+" lies beside the workspace, so only the sandbox has it, in "+msg.Quote(work.Kept))
		}
		in.besideSince = max(in.besideSince, work.changed)
	}
	return lines
}
