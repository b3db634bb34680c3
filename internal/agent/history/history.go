// Package history lets the sandboxes of one project read each other's conversations and memory, and those that the
// user has of that project from outside.
//
// No file is shared, so two sandboxes never write the same one. When a sandbox starts an agent, it imports the files
// that it lacks from the homes of the other sandboxes, and from the archives of destroyed ones. An imported file still
// belongs to its source until the importing sandbox changes it. Every home is hostile. The index that is stored next to
// each home is out of the sandbox's reach, and is trusted.
//
// Start reading at import.go. outside.go imports from the user's own agent.
package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// IndexName is the name of the index file, which is next to a home and must be archived with it.
	IndexName = "conversations.json"
	lockName  = "conversations.lock"

	indexVersion = 1
	maxIndexSize = 64 << 20

	// These patterns match the directories of live sandboxes and of archives, relative to the state directory.
	sandboxDirs = "sandboxes/*/*"
	archiveDirs = "kept/*/*/*"
)

// An index records which sandbox a home belongs to, and which of its files were imported.
type index struct {
	Version int `json:"version"`
	// Owner is the directory in which the sandbox is archived once it is destroyed. It serves as a permanent ID.
	Owner     store.Path `json:"owner"`
	Workspace store.Path `json:"workspace"`
	// Project is the result of projectID. Only sandboxes with the same Project exchange files.
	Project []store.Path `json:"project"`
	// GitDir is set for a linked worktree.
	GitDir store.Path `json:"git_dir,omitempty"`
	// Imports holds the imported files, by their path in this home.
	Imports map[string]importedFile `json:"loans,omitempty"`
	// Seen holds, by seenKey, the versions of other homes' files that have been handled already.
	Seen map[string]stamp `json:"seen,omitempty"`
}

// An importedFile records where a file in the home was copied from.
type importedFile struct {
	// From is the Owner of the source. It is empty if the copy replaced a file of the sandbox's own.
	From store.Path `json:"from,omitempty"`
	// Sum is the hash of the original.
	Sum string `json:"sum"`
	// Copy is the stamp that the file had right after the import.
	Copy stamp `json:"copy"`
}

// A stamp identifies a version of a file by its size and its modification time in nanoseconds.
type stamp struct {
	Size int64 `json:"size"`
	Time int64 `json:"time"`
}

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// isUnchangedImport reports whether f was imported from another sandbox, and has not been changed since.
func (idx *index) isUnchangedImport(f file) bool {
	imported := idx.Imports[f.path]
	return imported.From != "" && imported.Copy == f.stamp
}

// projectID identifies a project by the common git directories of its repositories. For a workspace that is no
// repository it uses the path that .git would have, so that `git init` does not change the ID.
func projectID(r store.Record, gitDirs []string) (dirs []store.Path) {
	// A ticket's worktrees have git directories of their own, so the user's are taken from the record.
	if r.Ticket != nil {
		gitDirs = nil
		for _, repo := range r.Ticket.Repos {
			gitDirs = append(gitDirs, repo.GitDir)
		}
	}
	for _, dir := range gitDirs {
		dirs = append(dirs, store.Path(dir))
	}
	slices.Sort(dirs)
	if len(dirs) == 0 {
		return []store.Path{store.Path(filepath.Join(string(r.Workspace), ".git"))}
	}
	return slices.Compact(dirs)
}

// readIndex reads the index in dir, and returns an empty one if there is none.
func readIndex(dir string) (*index, error) {
	idx := &index{Version: indexVersion, Imports: map[string]importedFile{}, Seen: map[string]stamp{}}
	path := filepath.Join(dir, IndexName)
	data, err := safefs.ReadFile(os.OpenFile, path, maxIndexSize)
	if errors.Is(err, fs.ErrNotExist) {
		return idx, nil
	}
	if err == nil {
		err = json.Unmarshal(data, idx)
	}
	if err != nil || idx.Imports == nil || idx.Seen == nil {
		return nil, fmt.Errorf("%s is damaged; remove it", path)
	}
	if idx.Version > indexVersion {
		return nil, fmt.Errorf("%s: %w", path, store.ErrNewer)
	}
	return idx, nil
}

// editHome locks the index in a sandbox's directory, and calls change with the home and the index. It saves a changed
// index even if change fails, because some files may have been copied.
func editHome(dir string, change func(home *os.Root, idx *index) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	lock, err := root.OpenFile(lockName, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := safefs.LockFile(lock, safefs.Exclusive); err != nil {
		return err
	}
	idx, err := readIndex(dir)
	if err != nil {
		return err
	}
	home, err := root.OpenRoot(store.HomeName)
	if err != nil {
		return err
	}
	defer home.Close()
	before, _ := json.Marshal(idx) // strings and numbers cannot fail
	err = change(home, idx)
	if after, _ := json.Marshal(idx); !slices.Equal(before, after) {
		err = errors.Join(err, safefs.ReplaceFile(root, IndexName, after))
	}
	return err
}

// indexedDirs lists the directories of the store that match pattern and have an index.
func indexedDirs(st store.Store, pattern string) []string {
	found, _ := fs.Glob(os.DirFS(st.State), pattern+"/"+IndexName) // the pattern is well formed
	for i, path := range found {
		found[i] = filepath.Join(st.State, filepath.Dir(path))
	}
	return found
}

// RemoveImported removes the unchanged imported files from a sandbox, so that only its own files are archived.
func RemoveImported(box store.Sandbox) error {
	return removeImports(box.Dir, func(store.Path) bool { return true })
}

// RemoveImportedFrom removes from every sandbox the unchanged files that it imported from the sandbox with that archive directory.
func RemoveImportedFrom(st store.Store, archive string) error {
	var errs []error
	for _, dir := range indexedDirs(st, sandboxDirs) {
		errs = append(errs, removeImports(dir, func(from store.Path) bool { return string(from) == archive }))
	}
	return errors.Join(errs...)
}

// removeImports removes the unchanged imported files whose source matches from the sandbox in dir.
func removeImports(dir string, matches func(store.Path) bool) error {
	// If the index cannot be read, no file is known to be imported.
	if idx, _ := readIndex(dir); idx == nil || len(idx.Imports) == 0 {
		return nil
	}
	err := editHome(dir, func(home *os.Root, idx *index) error {
		for path, imported := range idx.Imports {
			if imported.From == "" || !matches(imported.From) {
				continue
			}
			if f, err := statFile(home, path); err == nil && idx.isUnchangedImport(f) {
				if err := removeFile(home, path); err != nil {
					return err
				}
				delete(idx.Imports, path)
				clear(idx.Seen)
			}
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
