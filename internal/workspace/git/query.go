package git

import (
	"context"
	"encoding/hex"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// maxQueriedFile bounds a file whose content a query reads.
const maxQueriedFile = 64 << 20

// A repoView caches what the queries have read of one of the user's git directories.
type repoView struct {
	mu             sync.Mutex
	gitDir, common string

	configStamp string
	objects     *objectStore
	indexStamps [2]string
	indexes     [2][]index.Entry

	// tips are the commits to which the user last set their branches. answers holds what follows from them.
	tipsStamp string
	tips      []string
	answers   map[string]bool
}

// A query is a question about one path.
type query struct {
	*Mirror
	*trees
	*repoView
	// name is the path from the top of the worktree.
	name string
}

// ask calls answer with the innermost of the user's repositories that holds name, from dir upward, if there is one.
func (m *Mirror) ask(dir, name string, answer func(q query)) {
	if !isLocalPath(name) {
		return
	}
	t := newTrees(m.opts)
	defer t.close()
	for ; ; dir = path.Dir(dir) {
		top := path.Join(t.root, dir)
		if gitDir := t.gitDirAt(top + "/.git"); gitDir != "" && t.entryAt(userSide, gitDir+"/HEAD").exists {
			view := m.viewOf(gitDir)
			view.mu.Lock()
			defer view.mu.Unlock()
			if q := (query{m, t, view, relativeTo(top, path.Join(t.root, name))}); q.refresh() {
				answer(q)
			}
			return
		} else if dir == "." {
			return
		}
	}
}

func (m *Mirror) viewOf(gitDir string) *repoView {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.views[gitDir] == nil {
		m.views[gitDir] = &repoView{gitDir: gitDir}
	}
	return m.views[gitDir]
}

// refresh reads the repository's format, and reports whether that could be done.
func (q query) refresh() bool {
	q.common = q.commonOf(q.gitDir)
	dir, _ := q.openDir(userSide, q.common)
	if dir == nil {
		return false
	}
	defer dir.close()
	if stamp := dir.stampOf("config"); stamp != q.configStamp || q.objects == nil {
		q.configStamp = stamp
		q.objects = newObjectStore(context.Background(), q.opts.Host, q.opts.StateDir, q.common, settingsIn(dir, "config"))
	}
	return true
}

// entries returns one side's index, and whether it could be read.
func (q query) entries(side sideName) ([]index.Entry, bool) {
	dir, _ := q.openDir(side, q.gitDir)
	if dir == nil {
		return nil, false
	}
	defer dir.close()
	stamp := dir.stampOf("index")
	if stamp != q.indexStamps[side] {
		file, err := readIndexFile(dir, q.objects.hashSize)
		if err != nil {
			return nil, false
		}
		q.indexStamps[side], q.indexes[side] = stamp, file.Entries
	}
	return q.indexes[side], stamp != ""
}

// Committed returns the content that the user's repository has staged for a regular file, and whether it has any.
// current is the file's own content, which spares a run of git if it is the same.
func (m *Mirror) Committed(name string, current []byte) (content []byte, tracked bool) {
	m.ask(path.Dir(name), name, func(q query) {
		entries, _ := q.entries(userSide)
		for _, e := range stagesOf(entries, q.name) {
			// In a conflict, stage 2 is what HEAD has.
			if e.Stage != 0 && e.Stage != 2 || e.IntentToAdd || e.Mode != index.ModeFile && e.Mode != index.ModeExecutable {
				continue
			}
			if blobHash(current, len(e.Hash)) == e.Hash {
				content, tracked = current, true
				return
			}
			hash := hex.EncodeToString([]byte(e.Hash))
			if found, _ := q.objects.lookUp([]string{hash}); found[hash].kind == "blob" && found[hash].size <= maxQueriedFile {
				blob, err := q.objects.run(nil, "cat-file", "blob", hash)
				content, tracked = []byte(blob), err == nil
			}
		}
	})
	return content, tracked
}

// TracksBelow reports whether the user's repository that holds a directory tracks anything in it.
func (m *Mirror) TracksBelow(dir string) (tracks bool) {
	dir = path.Clean(dir)
	m.ask(dir, dir, func(q query) {
		entries, _ := q.entries(userSide)
		if q.name == "." {
			tracks = len(entries) > 0
			return
		}
		below := entries[searchEntries(entries, q.name+"/"):]
		tracks = len(below) > 0 && strings.HasPrefix(below[0].Name, q.name+"/") ||
			slices.ContainsFunc(stagesOf(entries, q.name), func(e index.Entry) bool { return e.Mode == index.ModeGitlink })
	})
	return tracks
}

// UserHad reports whether a branch of the user's has this content at a path, from a commit that no sandbox brought in.
// A branch that a sandbox has moved counts as the user left it. For a link, content is its target.
//
// With mode 0 and no content it asks about a deletion. That is the user's if their file is itself such content, the
// sandbox's index lacks the path, and so does a branch of theirs.
func (m *Mirror) UserHad(name string, mode fs.FileMode, content []byte) (had bool) {
	m.ask(path.Dir(name), name, func(q query) {
		if hasControl(q.name) || !q.refreshTips() {
			return
		}
		if mode != 0 || len(content) > 0 {
			had = q.isOnBranch(treeEntry(mode, content, q.objects.hashSize))
			return
		}
		entries, ok := q.entries(copySide)
		had = ok && len(stagesOf(entries, q.name)) == 0 && q.isUserFileOnBranch(name) && q.isOnBranch("")
	})
	return had
}

// treeEntry returns a file's mode and hash as `git ls-tree` prints them.
func treeEntry(mode fs.FileMode, content []byte, hashSize int) string {
	gitMode := index.ModeFile
	if mode&fs.ModeSymlink != 0 {
		gitMode = index.ModeSymlink
	} else if mode&0o100 != 0 {
		gitMode = index.ModeExecutable
	}
	return fmt.Sprintf("%o blob %x", gitMode, blobHash(content, hashSize))
}

func (q query) isUserFileOnBranch(name string) bool {
	root, _, err := q.locate(userSide, q.root)
	if err != nil {
		return false
	}
	if target, err := root.readlink(name); err == nil {
		return q.isOnBranch(treeEntry(fs.ModeSymlink, []byte(target), q.objects.hashSize))
	}
	content, st, err := root.readStat(name, maxQueriedFile)
	return err == nil && q.isOnBranch(treeEntry(fs.FileMode(st.Mode&0o777), content, q.objects.hashSize))
}

// refreshTips reads the user's branches again if they may have changed, and reports whether that could be done.
func (q query) refreshTips() bool {
	dir, _ := q.openDir(userSide, q.common)
	if dir == nil {
		return false
	}
	defer dir.close()
	s, err := surveySide(dir, nil)
	if err != nil {
		return false
	}
	stamp := fmt.Sprint(s.stamps[partRefs], s.recent[partRefs], q.provenanceOf(q.common).stamp())
	if stamp == q.tipsStamp && !s.recent[partRefs] {
		return true
	}
	refs, err := readRefs(s, q.objects.hashSize)
	if err != nil {
		return false
	}
	tips, err := q.provenanceOf(q.common).userBranchTips(refs)
	if err != nil {
		return false
	}
	if !slices.Equal(tips, q.tips) || q.answers == nil {
		q.answers = map[string]bool{}
	} else {
		// More objects from a sandbox can only turn a yes into a no.
		for question, yes := range q.answers {
			if yes {
				delete(q.answers, question)
			}
		}
	}
	q.tipsStamp, q.tips = stamp, tips
	return true
}

// isOnBranch reports whether one of the tips has this entry at the path, or none if entry is "", by the user's doing.
func (q query) isOnBranch(entry string) bool {
	question := entry + "\t" + q.name
	if answer, asked := q.answers[question]; asked {
		return answer
	}
	names := make([]string, len(q.tips))
	for i, tip := range q.tips {
		names[i] = tip + ":" + q.name
	}
	found, err := q.objects.lookUp(names)
	if err != nil {
		return false
	}
	hash := entry[strings.LastIndexByte(entry, ' ')+1:]
	q.answers[question] = slices.ContainsFunc(q.tips, func(tip string) bool {
		if found[tip+":"+q.name].hash != hash {
			return false
		}
		listed, listErr := q.objects.run(nil, "ls-tree", "-z", tip, "--", q.name)
		last, err := q.objects.run(nil, "rev-list", "-1", tip, "--", q.name)
		actual, _, _ := strings.Cut(listed, "\t")
		return listErr == nil && err == nil && actual == entry && !q.provenanceOf(q.common).isFromSandbox(strings.Fields(last+" "+hash)...)
	})
	return q.answers[question]
}
