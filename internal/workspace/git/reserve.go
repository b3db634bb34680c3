package git

import "github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"

// A Reservation is the administrative directory of a locked linked worktree. It keeps the user's git from checking out
// or deleting a branch. The link is one-way: the .git in the working tree does not point back to it.
type Reservation struct {
	// Name is the directory's name below worktrees/. Top is the path of the working tree. Reason is what git shows for
	// the lock.
	Name, Top, Branch, Reason string
}

// Write creates or updates the reservation in a repository's common git directory.
func (r Reservation) Write(gitDir string) error {
	common, err := openResolvedDir(gitDir)
	if err != nil {
		return err
	}
	defer common.close()
	adminDir, err := common.makeSubdir("worktrees/" + r.Name)
	if err != nil {
		return err
	}
	defer adminDir.close()
	head := symrefPrefix + branchPrefix + r.Branch + "\n"
	if common.hasFile("reftable/" + reftable.ListName) {
		head = reftableHead
		if err := setReftableHead(adminDir, hashSizeOf(readSettings(common, "config")), r.Branch); err != nil {
			return err
		}
	}
	files := []struct{ name, content string }{
		{"locked", r.Reason + "\n"},
		{"commondir", "../..\n"},
		{"HEAD", head},
		{"gitdir", r.Top + "/.git\n"}, // Git ignores the directory until this file exists, so it is written last.
	}
	for _, file := range files {
		if err := adminDir.edit(file.name, func(string) string { return file.content }); err != nil {
			return err
		}
	}
	return nil
}

// setReftableHead points HEAD at a branch, in a worktree's own reftable.
func setReftableHead(adminDir *dirHandle, hashSize int, branch string) error {
	const list = "reftable/" + reftable.ListName
	if !adminDir.has(list) {
		if err := adminDir.write(list, ""); err != nil {
			return err
		}
	}
	refs, err := readRefsIn(adminDir, hashSize)
	if err != nil {
		return err
	}
	update := refUpdate{name: "HEAD", old: refs.values["HEAD"], new: symrefPrefix + branchPrefix + branch}
	if update.old != update.new {
		_, err = refs.apply([]refUpdate{update}, nil) // A symbolic ref names no object to look up.
	}
	return err
}
