package gate

import (
	"errors"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/ignore"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// This file decides which directories are too large to copy. A "bulk" directory is one that holds dependencies or build
// output, such as node_modules or target.

// A dirSize measures a directory tree.
type dirSize struct {
	names int
	bytes int64
}

// A directory that git ignores is too large to copy if it exceeds the limit for its kind.
var (
	// maxBulkCopy applies to a bulk directory.
	maxBulkCopy = dirSize{names: 1000, bytes: 16 << 20}
	// maxDataCopy applies to any other. It is higher because a copy, unlike an overlay, keeps a new secret out with no race.
	maxDataCopy = dirSize{names: 5000, bytes: 64 << 20}
	// maxUnlentCopy replaces maxDataCopy on a wall with no overlays, where the directory would otherwise be missing.
	maxUnlentCopy = dirSize{names: 50_000, bytes: 1 << 30}
)

// These errors end a walk early, once its answer is known.
var (
	errHasGit    = errors.New("it holds a repository")
	errOverLimit = errors.New("it is large")
)

const (
	// maxLoans bounds the number of overlay mounts. Further directories are copied.
	maxLoans = 256
	// bulkQuietTime is how long the sandbox must leave a bulk directory alone before its changes land during a command.
	bulkQuietTime = time.Second
)

// ignoreRules holds git's ignore rules for one directory.
type ignoreRules struct {
	rules *ignore.Rules
	// dirIgnored says that the directory itself is ignored, and so is everything in it.
	dirIgnored bool
}

// ignoresIn returns the rules that apply in pair. It reads the user's ignore files from the top of pair's repository down.
func (p *pass) ignoresIn(pair *dirPair) ignoreRules {
	pair.ignoreOnce.Do(func() {
		dir, _ := pair.user.open()
		gitEntry, _ := dir.Stat(".git")
		if pair.parent == nil || gitEntry.Exists() {
			global := pair.ignores.rules.With(pair.path, p.userIgnores())
			pair.ignores.rules = global.With(pair.path, readIgnoreFile(dir, ".git/info/exclude"))
		} else {
			pair.ignores = ignoreRules{rules: p.ignoresIn(pair.parent).rules, dirIgnored: p.isIgnored(pair.parent, pair.user.name)}
		}
		pair.ignores.rules = pair.ignores.rules.With(pair.path, readIgnoreFile(dir, ".gitignore"))
	})
	return pair.ignores
}

// readIgnoreFile returns the content of a small file, or "" if it cannot be read. The bytes are not decoded, because
// the rules must mean what they mean to git.
func readIgnoreFile(dir *safefs.Dir, path string) string {
	if dir == nil {
		return ""
	}
	content, err := dir.ReadPath(path)
	if err != nil || content == nil {
		return ""
	}
	defer content.Close()
	if !content.IsRegular() {
		return ""
	}
	return string(content.Data)
}

// isIgnored reports whether git ignores the named subdirectory of in.
func (p *pass) isIgnored(in *dirPair, name string) bool {
	ignores := p.ignoresIn(in)
	return ignores.dirIgnored || ignores.rules.Match(safefs.Join(in.path, name), rules.AsDir)
}

func hasBulkName(name string) bool { return rules.IsDependency(name) || rules.IsBuild(name) }

// isBulk reports whether the named subdirectory of in holds dependencies or build output. The name alone is not
// enough, since src/build may well be source code: a build directory must be ignored, and neither kind may hold a
// tracked file.
func (p *pass) isBulk(in *dirPair, name string) bool {
	looksLikeBulk := rules.IsDependency(name) || rules.IsBuild(name) && p.isIgnored(in, name)
	return looksLikeBulk && !p.tracksBelow(safefs.Join(in.path, name))
}

// bulkOf returns the path of the outermost bulk directory at or above pair, or "" if there is none.
func (p *pass) bulkOf(pair *dirPair) string {
	if pair.parent == nil {
		return ""
	}
	pair.bulkOnce.Do(func() {
		pair.bulk = p.bulkOf(pair.parent)
		if pair.bulk == "" && p.isBulk(pair.parent, pair.user.name) {
			pair.bulk = pair.path
		}
	})
	return pair.bulk
}

// deferBulk returns a retryLater error for a bulk directory that the sandbox is still writing to.
func (p *pass) deferBulk(entry *pathEntry, pair *dirPair) error {
	if p.flushing || p.sandboxStopped || !hasBulkName(entry.name) {
		return nil
	}
	quiet := time.Since(p.schedule.lastWrite(entry.path))
	if quiet >= bulkQuietTime || p.bulkOf(pair) != entry.path {
		return nil
	}
	if entry.scope&scopeUserTree != 0 && pair.loan != nil {
		// The user's changes show through the overlay at once, so they must be examined at once.
		return nil
	}
	return retryLater{bulkQuietTime - quiet}
}

// mayHaveGrown reports whether a directory that has been copied so far now has enough paths to be lent.
func (p *pass) mayHaveGrown(entry *pathEntry) bool {
	return entry.parent.loan == nil && entry.hasMoreNodesThan(maxBulkCopy.names)
}

// isTooLargeToCopy decides whether a directory becomes a loan.
func (p *pass) isTooLargeToCopy(entry *pathEntry, pair *dirPair) bool {
	if !entry.userNow.IsDir() || entry.parent.loan != nil || entry.copyNow.IsFile() {
		return false
	}
	namesChanged := !entry.hasSameListing()
	if !namesChanged && !p.mayHaveGrown(entry) {
		return false
	}
	if entry.copyNow.IsDir() && (p.hasUnlanded || !p.settings.CanLend) {
		return false // The directory is already copied, and can stay that way.
	}
	if !p.isIgnored(entry.parent, entry.name) {
		isDependencyDir := namesChanged && rules.IsDependency(entry.name) && p.isBulk(entry.parent, entry.name)
		if !isDependencyDir {
			return false
		}
	}
	if entry.holdsRepository() || p.isGuardedDirectory(entry) || p.hasSecretDirName(entry.path) || p.rules.LeadsToProtected(entry.path) {
		return false
	}
	// A sandbox can edit the ignore rules and add files, and must not get a directory of source code lent that way.
	// So outside bulk directories, the files that it wrote do not count.
	limit, known := maxDataCopy, entry.node
	if p.bulkOf(pair) != "" {
		limit, known = maxBulkCopy, nil
	} else if !p.settings.CanLend {
		limit = maxUnlentCopy
	}
	dir, _ := pair.user.open()
	return dir != nil && exceedsLimit(dir, known, limit) && !holdsGitEntry(dir) && !p.tracksBelow(entry.path)
}

// exceedsLimit reports whether dir is larger than limit. It does not count the files that known, which is the
// directory's node or nil, marks as written by the sandbox.
func exceedsLimit(dir *safefs.Dir, known *node, limit dirSize) bool {
	var seen dirSize
	err := dir.WalkTree("", func(parent *safefs.Dir, below string, name safefs.Entry) (bool, error) {
		if n := known.find(safefs.Join(below, name.Name)); n != nil && n.has(flagSandboxWrote) {
			return false, nil
		}
		seen.names++
		if !name.IsDir {
			info, _ := parent.Stat(name.Name)
			seen.bytes += info.Size
		}
		if seen.names > limit.names || seen.bytes > limit.bytes {
			return false, errOverLimit
		}
		return name.IsDir, nil
	})
	return errors.Is(err, errOverLimit)
}

// holdsGitEntry reports whether dir has a repository at any depth. An overlay would show its config unscrubbed.
func holdsGitEntry(dir *safefs.Dir) bool {
	err := dir.WalkTree("", func(_ *safefs.Dir, _ string, name safefs.Entry) (bool, error) {
		if name.Name == ".git" {
			return false, errHasGit
		}
		return name.IsDir, nil
	})
	return errors.Is(err, errHasGit)
}
