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

// pathIn returns the absolute path that a file names, as parse reads it, or "".
func (sc *scan) pathIn(file string, parse func(dir, content string) string) string {
	return parse(filepath.Dir(sc.trees.absolute(file)), sc.trees.text(file))
}

// gitDirOf returns where a worktree has its index, and where its config. Neither can be opened if it lies outside the trees.
func (sc *scan) gitDirOf(top string) (gitDir, common string) {
	gitDir = join(top, ".git")
	if target := sc.pathIn(gitDir, git.ParseGitFile); target != "" {
		gitDir = sc.trees.name(target)
	}
	if target := sc.pathIn(gitDir+"/commondir", git.ParsePathFile); target != "" {
		return gitDir, sc.trees.name(target)
	}
	return gitDir, gitDir
}

// tracker reads the index only once it is asked about an ignored path.
func (sc *scan) tracker(top, gitDir, common string) func(string) bool {
	names := sync.OnceValue(func() (names []string) {
		read := func(name string) ([]byte, error) { return safefs.ReadFile(sc.trees.open, gitDir+"/"+name, maxIndex) }
		data, _ := read("index") // with none, nothing is tracked
		names = git.TrackedNames(data, sc.trees.text(common+"/config"), read)
		slices.Sort(names)
		return names
	})
	return func(path string) bool {
		name, all := strings.TrimPrefix(path[len(top):], "/"), names()
		_, found := slices.BinarySearch(all, name)
		i, _ := slices.BinarySearch(all, name+"/")
		return found || i < len(all) && under(name, all[i])
	}
}

// branchOf returns the ref that a git directory's HEAD names, or "".
func (sc *scan) branchOf(gitDir string) string {
	return git.SymrefTarget(sc.trees.text(gitDir + "/HEAD"))
}

// ownParts returns what belongs to this workspace in a git directory outside it.
func (sc *scan) ownParts(common string) []store.Path {
	if real, _ := filepath.EvalSymlinks(sc.pathIn(".git", git.ParseGitFile)); real == common {
		return []store.Path{store.Path(common)} // the workspace is a submodule
	}
	own := []store.Path{store.Path(common + "/objects"), store.Path(common + "/lfs/objects")}
	for _, name := range sc.trees.names(common + "/worktrees") {
		dir := common + "/worktrees/" + name
		if !under(sc.ws.Root, sc.pathIn(dir+"/gitdir", git.ParsePathFile)) {
			continue
		}
		own = append(own, store.Path(dir))
		if branch := sc.branchOf(dir); branch != "" {
			own = append(own, store.Path(common+"/"+branch), store.Path(common+"/logs/"+branch))
		}
	}
	return own
}

// owns reports whether a path is this workspace's, or with orAbove leads to such a one.
func (sc *scan) owns(path string, orAbove bool) bool {
	return under("", path) || slices.ContainsFunc(sc.Own, func(own store.Path) bool {
		return under(string(own), path) || orAbove && under(path, string(own))
	})
}

// elsewhere reports whether dir is the record of a worktree outside the workspace. That worktree must name it in turn,
// or a sandbox could keep a branch from an undo by making up a record.
func (sc *scan) elsewhere(dir string) bool {
	file := sc.pathIn(dir+"/gitdir", git.ParsePathFile)
	if filepath.Base(file) != ".git" || under(sc.ws.Root, file) {
		return false
	}
	data, _ := safefs.ReadFile(os.OpenFile, file, maxPath)
	real, _ := filepath.EvalSymlinks(git.ParseGitFile(filepath.Dir(file), string(data)))
	return real == sc.trees.absolute(dir)
}

// enterGit notices the git directories of submodules and worktrees, and the branches that others have checked out.
func (sc *scan) enterGit(self *entry, names []string, at place) place {
	rest := self.path[len(at.git):]
	if was := sc.held.find(self.path); was != nil && was.role == gitTop ||
		git.InNestedDir(strings.TrimPrefix(rest, "/")) && slices.Contains(names, "HEAD") {
		self.role, at.git = gitTop, self.path
	}
	if self.role != gitTop {
		return at
	}
	note := func(dir string) {
		if branch := sc.branchOf(dir); branch != "" {
			sc.foreign.Store(at.git+"/"+branch, true)
			sc.foreign.Store(at.git+"/logs/"+branch, true)
		}
	}
	if !sc.owns(at.git, false) && !git.IsBare(sc.trees.text(at.git+"/config")) {
		note(at.git)
	}
	for _, name := range sc.trees.names(at.git + "/worktrees") {
		if dir := at.git + "/worktrees/" + name; sc.elsewhere(dir) {
			sc.foreign.Store(dir, true)
			note(dir)
		}
	}
	return at
}

// gitRole returns the role of a path in a git directory, and reports whether the look covers it.
func (sc *scan) gitRole(gitDir, path string) (role, bool) {
	rest := path[len(gitDir)+1:]
	first, _, _ := strings.Cut(rest, "/")
	_, foreign := sc.foreign.Load(path)
	switch {
	case !sc.owns(path, true):
		return 0, false
	case foreign:
		return gitForeign, first != "worktrees"
	// A lock that a checkpoint brought back would stop git. One that a run has left is removed like any new file.
	case sc.base == nil && git.IsLock(rest):
		return 0, false
	case git.IsControl(rest):
		return gitControl, true
	case git.DescribesObjects(rest):
		return gitState, sc.owns(gitDir, false)
	case git.InObjectStore(rest):
		return gitObject, true
	}
	return gitState, true
}

// readRefs turns HEAD, loose refs and packed ones into references, so that packing them changes nothing.
// A file that is no ref stays a file.
func (sc *scan) readRefs() {
	var tops []string
	var packed listing
	for i := range sc.entries {
		e := &sc.entries[i]
		if e.role == gitTop && e.kind == Directory {
			tops = append(tops, e.path)
			packed = append(packed, sc.readPacked(e.path)...)
		}
		if e.role != gitState && e.role != gitForeign {
			continue
		}
		for !under(tops[len(tops)-1], e.path) {
			tops = tops[:len(tops)-1]
		}
		name := e.path[len(tops[len(tops)-1])+1:]
		switch {
		// git makes and removes these as it needs them.
		case e.kind == Directory && (strings.HasPrefix(name, "refs/") || strings.HasPrefix(name, "logs/")):
			e.kind = Absent
		case e.kind == Regular && e.size < git.MaxRefSize && (name == "HEAD" || git.IsRefName(name)):
			if value, ok := git.ParseLooseRef(sc.trees.text(e.path)); ok {
				*e = entry{path: e.path, kind: reference, role: e.role, text: value}
			}
		}
	}
	packed = slices.DeleteFunc(packed, func(e entry) bool { loose := sc.entries.find(e.path); return loose != nil && loose.kind != Absent })
	packed.sort()
	sc.entries = merge(slices.DeleteFunc(sc.entries, func(e entry) bool { return e.kind == Absent }), packed)
}

func (sc *scan) readPacked(gitDir string) (entries listing) {
	data, err := safefs.ReadFile(sc.trees.open, gitDir+"/packed-refs", maxPackedRefs)
	refs, ok := git.ParsePackedRefs(string(data))
	if err != nil || !ok || sc.count.Add(int64(len(refs))) > 4*int64(sc.limits.entries) {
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

// merge adds a few entries to many.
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
