package gate

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// Git takes any directory with a HEAD for a repository, whatever the directory is called. The functions in this file
// keep such a directory free of anything that git would run: nothing unsafe lands below a HEAD, and no HEAD lands above
// something unsafe.

// maxGitDirNames bounds the search of a directory that is about to become a repository.
const maxGitDirNames = 100_000

// checkBareRepository returns why a file would make a bare repository unsafe, or "" if it would not.
func (p *pass) checkBareRepository(entry *pathEntry, content *safefs.Content) string {
	read := func() ([]byte, error) {
		if !content.InMemory() {
			return nil, errors.New("too large")
		}
		return content.Data, nil
	}
	for pair := entry.parent; pair != nil; pair = pair.parent {
		if !p.isGitDir(pair.path) {
			continue
		}
		rel := rules.Fold(strings.TrimPrefix(entry.path[len(pair.path):], "/"))
		if why := git.UnsafeInGitDir(rel, content.FileMode(), read); why != "" {
			return "in a bare repository, " + why
		}
		if entry.userNow.Exists() && !git.MayReplaceInGitDir(rel) {
			return "it would replace an object or the config of a bare repository"
		}
	}
	createsRepository := isHead(entry.name) && looksLikeHead(content) && !p.isGitDir(entry.parent.path)
	if !createsRepository {
		return ""
	}
	dir, err := entry.parent.user.open()
	if err != nil || dir != nil && holdsUnsafe(dir) {
		return "git would take its directory for a repository, and run what is there"
	}
	return ""
}

func isObject(entry *pathEntry) bool { return git.IsObjectFile(rules.Fold(entry.path)) }

// repositoryIsGone reports whether the copy no longer has the git directory of an object, which lies three levels up.
// Only then may the object's removal land.
func repositoryIsGone(object *pathEntry) bool {
	gitDir, err := object.parent.parent.parent.copy.open()
	return gitDir == nil && err == nil
}

func isHead(name string) bool { return rules.Fold(name) == "head" }

// looksLikeHead reports whether git could accept content as a HEAD. A file too large to examine counts as one.
func looksLikeHead(content *safefs.Content) bool {
	return !content.InMemory() || git.LooksLikeHead(content.FileMode(), content.Data)
}

// isGitDir reports whether the user's directory has a HEAD. It caches the answer. The caller must hold p.landingMu.
func (p *pass) isGitDir(dir string) bool {
	p.sharedMu.Lock()
	defer p.sharedMu.Unlock()
	has, known := p.gitDirs[dir]
	if !known {
		has = hasHeadAt(p.userRoot, dir)
		p.gitDirs[dir] = has
	}
	return has
}

// inGitDir reports whether any of the user's directories above path has a HEAD.
func (p *pass) inGitDir(path string) bool {
	for path != "" {
		path, _ = safefs.Split(path)
		if p.isGitDir(path) {
			return true
		}
	}
	return false
}

// hasHeadAt reports whether the directory dir below top has a HEAD. It fails closed, and reports true if it cannot tell.
func hasHeadAt(top *safefs.Dir, dir string) bool {
	content, err := top.ReadPath(safefs.Join(dir, "HEAD"))
	if err != nil {
		return true
	}
	defer content.Close()
	return content != nil && looksLikeHead(content)
}

// hasHead reports whether the user's side of pair has a HEAD.
func hasHead(pair *dirPair) bool {
	dir, _ := pair.user.open()
	return dir != nil && hasHeadAt(dir, "")
}

// invalidateGitDir drops the cached answer of isGitDir after a HEAD has landed or been removed.
func (p *pass) invalidateGitDir(entry *pathEntry) {
	if isHead(entry.name) {
		p.sharedMu.Lock()
		defer p.sharedMu.Unlock()
		delete(p.gitDirs, entry.parent.path)
	}
}

// holdsUnsafe reports whether a directory holds anything that must not be in a repository, or cannot be searched in full.
func holdsUnsafe(dir *safefs.Dir) bool {
	count := 0
	err := dir.WalkAll("", func(parent *safefs.Dir, below string, name safefs.Entry) (bool, error) {
		count++
		info, err := parent.Stat(name.Name)
		if err != nil || count > maxGitDirNames {
			return false, fs.ErrInvalid
		}
		if info.IsDir() {
			return true, nil
		}
		read := func() ([]byte, error) {
			content, err := parent.Read(name.Name, info)
			if err != nil {
				return nil, err
			}
			defer content.Close()
			if !content.InMemory() {
				return nil, fs.ErrInvalid
			}
			return content.Data, nil
		}
		if git.UnsafeInGitDir(rules.Fold(safefs.Join(below, name.Name)), info.FileMode(), read) != "" {
			return false, fs.ErrInvalid
		}
		return false, nil
	})
	return err != nil
}
