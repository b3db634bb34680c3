package gate

import (
	"errors"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/ignore"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A size is a count of names and of bytes.
type size struct {
	names int
	bytes int64
}

// A directory that git ignores is too large to copy past one of these. Data is copied for longer, since a copy keeps a new
// secret out with no race, and longer still where it would otherwise be missing.
var (
	maxBulkCopy      = size{1000, 16 << 20}
	maxDataCopy      = size{5000, 64 << 20}
	maxUnlentCopy    = size{50_000, 1 << 30}
	errHasGit        = errors.New("it holds a repository")
	errCountedEnough = errors.New("it is large")
)

const (
	// maxLoans bounds the mounts. Further directories are copied.
	maxLoans = 256
	// bulkQuiet is how long a dependency or build directory must be left alone before its changes land in the middle of a command.
	bulkQuiet = time.Second
)

// ignoreRules are git's for one place.
type ignoreRules struct {
	rules *ignore.Rules
	// all says that the place itself is ignored.
	all bool
}

// ignoresIn reads the user's ignore files, from the top of the place's repository down.
func (p *pass) ignoresIn(d *place) ignoreRules {
	d.ignoreOnce.Do(func() {
		dir, _ := d.user.open()
		if gitEntry, _ := dir.Stat(".git"); d.parent == nil || gitEntry.Exists() {
			d.ignores.rules = d.ignores.rules.With(d.path, p.userIgnores()).With(d.path, readText(dir, ".git/info/exclude"))
		} else {
			d.ignores = ignoreRules{p.ignoresIn(d.parent).rules, p.isIgnored(d.parent, d.user.name)}
		}
		d.ignores.rules = d.ignores.rules.With(d.path, readText(dir, ".gitignore"))
	})
	return d.ignores
}

// readText returns a small file's content, or "" if it cannot be had.
func readText(dir *safefs.Dir, path string) string {
	if dir == nil {
		return ""
	}
	c, err := dir.ReadPath(path)
	if err != nil || c == nil {
		return ""
	}
	defer c.Close()
	if !c.IsRegular() {
		return ""
	}
	return string(c.Data)
}

// isIgnored reports whether git ignores the directory of that name in a place.
func (p *pass) isIgnored(in *place, name string) bool {
	ignores := p.ignoresIn(in)
	return ignores.all || ignores.rules.Match(safefs.Join(in.path, name), true)
}

func hasBulkName(name string) bool { return rules.IsDependency(name) || rules.IsBuild(name) }

// isBulk reports whether a directory holds dependencies or a build. Its name is not enough: src/build may well be source.
func (p *pass) isBulk(in *place, name string) bool {
	if !hasBulkName(name) || !rules.IsDependency(name) && !p.isIgnored(in, name) {
		return false
	}
	return p.repos == nil || !p.repos.TracksBelow(safefs.Join(in.path, name))
}

// bulkOf returns the outermost dependency or build directory that a place is or lies in, or "".
func (p *pass) bulkOf(d *place) string {
	if d.parent == nil {
		return ""
	}
	d.bulkOnce.Do(func() {
		d.bulk = p.bulkOf(d.parent)
		if d.bulk == "" && p.isBulk(d.parent, d.user.name) {
			d.bulk = d.path
		}
	})
	return d.bulk
}

// deferBulk puts off a dependency or build directory in which the sandbox is at work.
func (p *pass) deferBulk(e *entry, d *place) error {
	if p.boundary || p.idle || !hasBulkName(e.name) {
		return nil
	}
	quiet := time.Since(p.schedule.lastWrite(e.path))
	if quiet >= bulkQuiet || p.bulkOf(d) != e.path || e.scope&userTree != 0 && d.loan != nil {
		return nil
	}
	return notYet{bulkQuiet - quiet}
}

// mayHaveGrown reports whether a directory that is copied has enough paths to be lent.
func (p *pass) mayHaveGrown(e *entry) bool {
	return e.in.loan == nil && e.holdsMore(maxBulkCopy.names)
}

// isTooLargeToCopy decides whether a directory becomes a loan.
func (p *pass) isTooLargeToCopy(e *entry, d *place) bool {
	changed := listingStamp(e.userNow) != e.listed || e.listed == 0
	switch {
	case !e.userNow.IsDir() || e.in.loan != nil || e.copyNow.IsFile() || !changed && !p.mayHaveGrown(e):
		return false
	case e.copyNow.IsDir() && (p.unsettled || !p.settings.CanLend):
		return false // it has been copied, and that works
	case !p.isIgnored(e.in, e.name) && (!changed || !rules.IsDependency(e.name) || !p.isBulk(e.in, e.name)):
		return false
	case e.holdsRepository() || p.isGuardedDirectory(e) || p.isSecretPath(e.path) || p.rules.LeadsToProtected(e.path):
		return false
	}
	// A sandbox can edit the ignore rules and add files, and must not get a directory of source code lent that way.
	limit, known := maxDataCopy, e.node
	if p.bulkOf(d) != "" {
		limit, known = maxBulkCopy, nil
	} else if !p.settings.CanLend {
		limit = maxUnlentCopy
	}
	dir, _ := d.user.open()
	return dir != nil && exceeds(dir, known, limit) && !holdsGitEntry(dir) && (p.repos == nil || !p.repos.TracksBelow(e.path))
}

// exceeds reports whether a directory is past a limit, without the files that known marks as the sandbox's own.
func exceeds(dir *safefs.Dir, known *node, limit size) bool {
	var seen size
	err := dir.WalkTree("", func(parent *safefs.Dir, below string, name safefs.Entry) (bool, error) {
		if n := known.find(safefs.Join(below, name.Name)); n != nil && n.has(own) {
			return false, nil
		}
		seen.names++
		if !name.IsDir {
			info, _ := parent.Stat(name.Name)
			seen.bytes += info.Size
		}
		if seen.names > limit.names || seen.bytes > limit.bytes {
			return false, errCountedEnough
		}
		return name.IsDir, nil
	})
	return errors.Is(err, errCountedEnough)
}

// holdsGitEntry reports whether a repository lies at any depth. An overlay would show it with its config as it is.
func holdsGitEntry(dir *safefs.Dir) bool {
	err := dir.WalkTree("", func(_ *safefs.Dir, _ string, name safefs.Entry) (bool, error) {
		if name.Name == ".git" {
			return false, errHasGit
		}
		return name.IsDir, nil
	})
	return errors.Is(err, errHasGit)
}
