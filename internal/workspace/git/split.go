package git

import (
	"io/fs"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

// warnOfSplit tells the user of a new .git in a subdirectory that has files from before this run. A start in there takes that
// directory for the workspace, and so leaves out this one's paddock.mod and saved rules. `git status` may show nothing of it.
func (r *run) warnOfSplit(entry string) {
	top := relativeTo(r.root, path.Dir(entry))
	if path.Base(entry) != ".git" || top == "." {
		return
	}
	err := r.roots[userSide].walk(top, func(name string, st *unix.Stat_t) error {
		if path.Base(name) == ".git" {
			return fs.SkipDir
		} else if time.Unix(st.Ctim.Unix()).Before(r.opened) {
			return fs.ErrExist
		}
		return nil
	})
	if err != nil {
		r.say("%s is now a workspace of its own, by its new .git: a start there has none of this one's settings", top)
	}
}
