package git

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Pending returns the sandbox's changes to refs that have not landed. It only reads, and needs no lock.
func (m *Mirror) Pending() []RefChange {
	saved := &memory{dir: m.opts.StateDir}
	if saved.load() != nil {
		return nil
	}
	t := newTrees(m.opts)
	defer t.close()
	var all []RefChange
	seen := map[string]bool{}
	m.eachCopy(t, saved, func(real string, dir *folder, linked bool) {
		seen[real] = true
		r := saved.gitDirs[real]
		if !r.seeded() && (t.entryAt(userSide, real).exists || linked) {
			return
		}
		for _, c := range saved.pendingRefs(r, dir) {
			c.Repo = relativeTo(t.root, real)
			all = append(all, c)
		}
	})
	for real, r := range saved.gitDirs {
		if r.seeded() && !seen[real] && r.get(tableFacts, "foreign") == "" && real != t.root+"/.git" {
			base, _ := saved.refsBase(r)
			all = append(all, RefChange{relativeTo(t.root, real), "HEAD", base["HEAD"], ""})
		}
	}
	sortRefChanges(all)
	return all
}

func sortRefChanges(changes []RefChange) {
	slices.SortStableFunc(changes, func(a, b RefChange) int {
		return cmp.Or(strings.Compare(a.Repo, b.Repo), strings.Compare(a.Name, b.Name))
	})
}

// pendingRefs compares the refs of a copy with their base. r is nil for a repository that the user does not have.
func (m *memory) pendingRefs(r *record, dir *folder) []RefChange {
	var base map[string]string
	hashSize := hashSizeOf(settingsIn(dir, "config"))
	if r.seeded() {
		base, _ = m.refsBase(r)
		hashSize = r.hashSize()
	}
	refs, err := refsIn(dir, hashSize)
	if err != nil {
		return nil
	}
	var changes []RefChange
	for _, name := range sortedKeys(base, refs.values) {
		if value := refs.values[name]; value != base[name] && value != unreadableRef && !isPseudoRef(name) && mayLandRef(name, value) {
			changes = append(changes, RefChange{Name: name, Old: refTip(name, base[name]), New: refTip(name, value)})
		}
	}
	return changes
}

// Beside returns the worktrees that the sandbox has made outside the workspace, by their absolute paths inside.
func (m *Mirror) Beside() []string {
	t := newTrees(m.opts)
	defer t.close()
	var tops []string
	m.eachCopy(t, m.memory, func(real string, dir *folder, linked bool) {
		top := worktreeOf(real, dir)
		if !linked || top == "" || t.isInSight(top) {
			return
		}
		// A record of the user's has our marker, and counts only if the sandbox has moved its worktree out.
		if r := m.memory.gitDirs[real]; !dir.has(markerFile) || r.seeded() && r.get(tableFacts, "foreign") == "" {
			tops = append(tops, top)
		}
	})
	slices.Sort(tops)
	return slices.Compact(tops)
}

// eachCopy calls visit for each whole git directory on the sandbox's side.
func (m *Mirror) eachCopy(t *trees, saved *memory, visit func(real string, dir *folder, linked bool)) {
	queue := t.topGitDirs(saved)
	m.mu.RLock()
	queue = append(queue, sortedKeys(m.found)...)
	m.mu.RUnlock()
	seen := map[string]bool{}
	for i := 0; i < len(queue) && i < maxGitEntries; i++ {
		real := queue[i]
		if seen[real] || len(real) > unix.PathMax {
			continue
		}
		seen[real] = true
		dir, _ := t.openDir(copySide, real)
		if dir == nil {
			continue
		}
		below := []string{"."} // It only holds git directories, as the first part of a submodule's name does.
		if linked := dir.has("commondir"); isIntact(dir, linked) {
			visit(real, dir, linked)
			below = []string{"worktrees", "modules"}
		} else if !strings.Contains(real, "/modules/") {
			below = nil
		}
		for _, parent := range below {
			names, _ := dir.list(parent)
			for _, name := range names[:min(len(names), maxGitEntries)] {
				queue = append(queue, resolveFrom(real, parent+"/"+name))
			}
		}
		dir.close()
	}
}
