package git

import "github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"

// A Reservation is the record of a locked worktree. It keeps git from checking a branch out or deleting it.
// Nothing leads back: the worktree's own .git does not name the record.
type Reservation struct {
	// Name is the record's, below worktrees/. Top is the worktree's path, and Reason is what git shows of the lock.
	Name, Top, Branch, Reason string
}

// Write makes the record in a repository's common git directory, or brings it up to date.
func (r Reservation) Write(gitDir string) error {
	common, err := openResolved(gitDir)
	if err != nil {
		return err
	}
	defer common.close()
	record, err := common.sub("worktrees/"+r.Name, true)
	if err != nil {
		return err
	}
	defer record.close()
	head := symrefPrefix + branchPrefix + r.Branch + "\n"
	if common.hasFile("reftable/" + reftable.ListName) {
		head = reftableHead
		if err := setReftableHead(record, hashSizeOf(settingsIn(common, "config")), r.Branch); err != nil {
			return err
		}
	}
	// Git passes over a record until it has its gitdir, so that goes last.
	for _, file := range [][2]string{{"locked", r.Reason + "\n"}, {"commondir", "../..\n"}, {"HEAD", head}, {"gitdir", r.Top + "/.git\n"}} {
		if err := record.edit(file[0], func(string) string { return file[1] }); err != nil {
			return err
		}
	}
	return nil
}

// setReftableHead points HEAD at a branch, in a worktree's own reftable.
func setReftableHead(record *folder, hashSize int, branch string) error {
	const list = "reftable/" + reftable.ListName
	if !record.has(list) {
		if err := record.write(list, ""); err != nil {
			return err
		}
	}
	refs, err := refsIn(record, hashSize)
	if err != nil {
		return err
	}
	update := refUpdate{name: "HEAD", old: refs.values["HEAD"], new: symrefPrefix + branchPrefix + branch}
	if update.old != update.new {
		_, err = refs.apply([]refUpdate{update}, nil) // A symbolic ref names no object to look up.
	}
	return err
}
