package checkpoint

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

const (
	maxPackedRefs = 64 << 20
	maxIndex      = 256 << 20
	// maxGitNames bounds the names that are searched for worktrees and shared indexes.
	maxGitNames = 10_000
)

// pathIn reads a file that points to another path, such as a .git file. It returns the absolute path that parse finds
// there, or "".
func (sc *scan) pathIn(file string, parse func(dir, content string) string) string {
	return parse(filepath.Dir(sc.roots.absolute(file)), sc.roots.readText(file))
}

// gitDirOf returns the directories that hold the index (gitDir) and the config (common) of the worktree at top. They
// may lie outside sc.roots, in which case they cannot be opened.
func (sc *scan) gitDirOf(top string) (gitDir, common string) {
	gitDir = join(top, ".git")
	if target := sc.pathIn(gitDir, git.ParseGitFile); target != "" {
		gitDir = sc.roots.entryPath(target)
	}
	if target := sc.pathIn(gitDir+"/commondir", git.ParsePathFile); target != "" {
		return gitDir, sc.roots.entryPath(target)
	}
	return gitDir, gitDir
}

// trackedFunc returns a function that reports whether git tracks a path or anything under it. The index is read on the
// first call, which happens only for an ignored path.
func (sc *scan) trackedFunc(top, gitDir, common string) func(string) bool {
	names := sync.OnceValue(func() (names []string) {
		read := func(name string) ([]byte, error) { return safefs.ReadFile(sc.roots.open, gitDir+"/"+name, maxIndex) }
		data, _ := read("index") // Without an index, nothing is tracked.
		names = git.TrackedNames(data, sc.roots.readText(common+"/config"), read)
		slices.Sort(names)
		return names
	})
	return func(path string) bool {
		name, all := strings.TrimPrefix(path[len(top):], "/"), names()
		_, found := slices.BinarySearch(all, name)
		i, _ := slices.BinarySearch(all, name+"/")
		return found || i < len(all) && isUnder(name, all[i])
	}
}

// branchOf returns the ref that a git directory's HEAD names, or "".
func (sc *scan) branchOf(gitDir string) string {
	return git.SymrefTarget(sc.roots.readText(gitDir + "/HEAD"))
}

// ownParts returns the paths that belong to this workspace in common, a git directory outside the workspace.
func (sc *scan) ownParts(common string) []store.Path {
	if real, _ := filepath.EvalSymlinks(sc.pathIn(".git", git.ParseGitFile)); real == common {
		return []store.Path{store.Path(common)} // the workspace is a submodule
	}
	own := []store.Path{store.Path(common + "/objects"), store.Path(common + "/lfs/objects")}
	for _, name := range sc.roots.listNames(common + "/worktrees") {
		dir := common + "/worktrees/" + name
		if !isUnder(sc.ws.Root, sc.pathIn(dir+"/gitdir", git.ParsePathFile)) {
			continue
		}
		own = append(own, store.Path(dir))
		if branch := sc.branchOf(dir); branch != "" {
			own = append(own, store.Path(common+"/"+branch), store.Path(common+"/logs/"+branch))
		}
	}
	return own
}

// owns reports whether a path belongs to this workspace: it is in the workspace, or under one of sc.Own.
func (sc *scan) owns(path string) bool {
	return isUnder("", path) || slices.ContainsFunc(sc.Own, func(own store.Path) bool { return isUnder(string(own), path) })
}

// leadsToOwned reports whether a path is a parent directory of one of sc.Own.
func (sc *scan) leadsToOwned(path string) bool {
	return slices.ContainsFunc(sc.Own, func(own store.Path) bool { return isUnder(path, string(own)) })
}

// isExternalWorktree reports whether dir is git's record of a worktree outside the workspace. That worktree must point
// back to dir. Otherwise a sandbox could forge a record to protect a branch from an undo.
func (sc *scan) isExternalWorktree(dir string) bool {
	file := sc.pathIn(dir+"/gitdir", git.ParsePathFile)
	if filepath.Base(file) != ".git" || isUnder(sc.ws.Root, file) {
		return false
	}
	data, _ := safefs.ReadFile(os.OpenFile, file, maxPath)
	real, _ := filepath.EvalSymlinks(git.ParseGitFile(filepath.Dir(file), string(data)))
	return real == sc.roots.absolute(dir)
}

// enterGitDir prepares to walk a directory inside a git directory. It recognizes the nested git directories of
// submodules and worktrees, and records the branches that other worktrees have checked out.
func (sc *scan) enterGitDir(self *entry, names []string, at walkContext) walkContext {
	rest := self.path[len(at.gitDir):]
	was := sc.baseEntries.find(self.path)
	wasGitDir := was != nil && was.role == gitTop
	isNestedGitDir := git.InNestedDir(strings.TrimPrefix(rest, "/")) && slices.Contains(names, "HEAD")
	if wasGitDir || isNestedGitDir {
		self.role, at.gitDir = gitTop, self.path
	}
	if self.role != gitTop {
		return at
	}
	markBranchForeign := func(dir string) {
		if branch := sc.branchOf(dir); branch != "" {
			sc.foreign.Store(at.gitDir+"/"+branch, struct{}{})
			sc.foreign.Store(at.gitDir+"/logs/"+branch, struct{}{})
		}
	}
	if !sc.owns(at.gitDir) && !git.IsBare(sc.roots.readText(at.gitDir+"/config")) {
		markBranchForeign(at.gitDir)
	}
	for _, name := range sc.roots.listNames(at.gitDir + "/worktrees") {
		if dir := at.gitDir + "/worktrees/" + name; sc.isExternalWorktree(dir) {
			sc.foreign.Store(dir, struct{}{})
			markBranchForeign(dir)
		}
	}
	return at
}

// gitRole returns the role of a path in a git directory, and reports whether the scan covers the path.
func (sc *scan) gitRole(gitDir, path string) (role, bool) {
	rest := path[len(gitDir)+1:]
	first, _, _ := strings.Cut(rest, "/")
	_, foreign := sc.foreign.Load(path)
	switch {
	case !sc.owns(path) && !sc.leadsToOwned(path):
		return 0, false
	case foreign:
		return gitForeign, first != "worktrees"
	// A snapshot leaves out lock files, because restoring one would block git. A lock file that a run left behind is
	// removed like any other new file.
	case sc.base == nil && git.IsLock(rest):
		return 0, false
	case git.IsConfigOrHook(rest):
		return gitControl, true
	case git.DescribesObjects(rest):
		return gitState, sc.owns(gitDir)
	case git.InObjectStore(rest):
		return gitObject, true
	}
	return gitState, true
}

// readRefs replaces the entries for HEAD, loose refs and packed-refs with entries of kind reference, so that packing
// the refs does not count as a change. A file that does not parse as a ref stays a file.
func (sc *scan) readRefs() {
	var tops []string
	var packed listing
	for i := range sc.entries {
		item := &sc.entries[i]
		if item.role == gitTop && item.kind == Directory {
			tops = append(tops, item.path)
			packed = append(packed, sc.readPacked(item.path)...)
		}
		if item.role != gitState && item.role != gitForeign {
			continue
		}
		for !isUnder(tops[len(tops)-1], item.path) {
			tops = tops[:len(tops)-1]
		}
		name := item.path[len(tops[len(tops)-1])+1:]
		switch {
		// git creates and removes these directories as needed, so they are not recorded.
		case item.kind == Directory && (strings.HasPrefix(name, "refs/") || strings.HasPrefix(name, "logs/")):
			item.kind = Absent
		case item.kind == Regular && item.size < git.MaxRefSize && (name == "HEAD" || git.IsRefName(name)):
			if value, ok := git.ParseLooseRef(sc.roots.readText(item.path)); ok {
				*item = entry{path: item.path, kind: reference, role: item.role, text: value}
			}
		}
	}
	// A loose ref overrides a packed one of the same name.
	packed = slices.DeleteFunc(packed, func(item entry) bool {
		loose := sc.entries.find(item.path)
		return loose != nil && loose.kind != Absent
	})
	packed.sort()
	sc.entries = merge(slices.DeleteFunc(sc.entries, func(item entry) bool { return item.kind == Absent }), packed)
}

// readPacked returns the refs in a git directory's packed-refs, and marks the entry of that file as Absent. If the file
// cannot be parsed or has too many refs, it stays an ordinary file.
func (sc *scan) readPacked(gitDir string) (entries listing) {
	data, err := safefs.ReadFile(sc.roots.open, gitDir+"/packed-refs", maxPackedRefs)
	refs, ok := git.ParsePackedRefs(string(data))
	if err != nil || !ok {
		return nil
	}
	total := sc.count.Add(int64(len(refs)))
	if total > 4*int64(sc.limits.entries) {
		return nil
	}
	if file := sc.entries.find(gitDir + "/packed-refs"); file != nil {
		file.kind = Absent
	}
	for name, value := range refs {
		if role, ok := sc.gitRole(gitDir, gitDir+"/"+name); ok {
			entries = append(entries, entry{path: gitDir + "/" + name, kind: reference, role: role, text: value})
		}
	}
	return entries
}

// merge merges the sorted listing few into the sorted listing many. It works in place, from the end.
func merge(many, few listing) listing {
	i, j := len(many)-1, len(few)-1
	many = append(many, few...)
	for j >= 0 {
		if i >= 0 && comparePaths(many[i].path, few[j].path) > 0 {
			many[i+j+1], i = many[i], i-1
		} else {
			many[i+j+1], j = few[j], j-1
		}
	}
	return many
}
