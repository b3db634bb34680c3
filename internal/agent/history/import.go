package history

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// These limits apply to one start of an agent.
const (
	maxFileSize = 128 << 20
	// maxNames limits the names that are examined in one home for one pattern.
	maxNames = 50000
	// maxBytes limits the total that is copied. The next start copies what is left.
	maxBytes = 1 << 30
)

// Import records which project a sandbox belongs to, and copies into it the files that match patterns from the
// project's other sandboxes. The patterns come from the agent's profile. Even if it returns an error, it has copied
// every file that it could.
func Import(st store.Store, box store.Sandbox, gitDirs, patterns []string) error {
	return editHome(box.Dir, func(home *os.Root, idx *index) error {
		idx.identify(st, box, gitDirs)
		imp := importer{indexedHome: indexedHome{home, idx}, budget: maxBytes}
		for _, dir := range append(indexedDirs(st, sandboxDirs), indexedDirs(st, archiveDirs)...) {
			other, err := readIndex(dir)
			if err != nil || other.Owner == idx.Owner || !slices.Equal(other.Project, idx.Project) {
				continue
			}
			root, err := os.OpenRoot(filepath.Join(dir, store.HomeName))
			if err != nil { // That sandbox had nothing to archive, or is being destroyed.
				continue
			}
			for _, pattern := range patterns {
				imp.importMatching(indexedHome{root, other}, pattern)
			}
			root.Close()
		}
		if imp.missed > 0 {
			return fmt.Errorf("%d of the project's conversations and notes are not here; %w", imp.missed, imp.firstErr)
		}
		return nil
	})
}

// identify records which sandbox and project the index belongs to.
func (idx *index) identify(st store.Store, box store.Sandbox, gitDirs []string) {
	idx.Workspace = box.Record.Workspace
	idx.Owner = store.Path(st.ArchiveDir(string(idx.Workspace), box.ID))
	idx.Project = projectID(box.Record, gitDirs)
	idx.GitDir = ""
	if len(gitDirs) > 0 {
		idx.GitDir = store.Path(gitDirs[0])
	}
}

// An indexedHome is an open home with its index: the source or the destination of an import.
type indexedHome struct {
	home *os.Root
	*index
}

func (p indexedHome) pathScheme() agent.PathScheme {
	return agent.PathScheme{Workspace: string(p.Workspace), GitDir: string(p.GitDir)}
}

// ownFiles lists the files that match pattern, newest first, without the unchanged imports.
func (p indexedHome) ownFiles(pattern string) []file {
	return slices.DeleteFunc(newestFirst(p.home, p.pathScheme().Expand(pattern)), p.isUnchangedImport)
}

// newestFirst lists the files below dir that match a pattern with no placeholders.
func newestFirst(dir *os.Root, pattern string) []file {
	names := maxNames
	files := glob(dir, "", strings.Split(pattern, "/"), &names)
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.Time, a.Time) })
	return files
}

// An importer copies files into one home.
type importer struct {
	indexedHome
	// budget limits copied, the number of bytes that have been copied.
	budget, copied int64
	// filter, if set, converts the content of each file before it is copied.
	filter func(name string, content []byte) ([]byte, error)
	// missed counts the files that could not be copied, and firstErr is the reason for the first of them.
	missed   int
	firstErr error
}

// importMatching imports those of another home's own files that match pattern, and have changed since they were last
// seen.
func (imp *importer) importMatching(from indexedHome, pattern string) {
	offered := slices.DeleteFunc(from.ownFiles(pattern), func(f file) bool { return imp.Seen[seenKey(from, f)] == f.stamp })
	if len(offered) == 0 {
		return
	}
	// Imported files are dated before this sandbox's newest, so that an agent's "continue the latest conversation"
	// still picks the sandbox's own.
	latest := int64(math.MaxInt64)
	if own := imp.ownFiles(pattern); len(own) > 0 {
		latest = own[0].Time - int64(time.Second)
	}
	for _, f := range offered {
		err := imp.importFile(from, f, from.pathScheme().Translate(pattern, f.path, imp.pathScheme()), latest)
		if err == nil || errors.Is(err, safefs.ErrTooLarge) {
			imp.Seen[seenKey(from, f)] = f.stamp
		}
		if err != nil {
			imp.miss(f, err)
		}
	}
}

// miss records why a file was not copied.
func (imp *importer) miss(f file, err error) {
	imp.missed++
	imp.firstErr = cmp.Or(imp.firstErr, fmt.Errorf("%s: %w", f.path, err))
}

// seenKey returns the key in index.Seen for a file of another home.
func seenKey(from indexedHome, f file) string {
	return hashOf([]byte(string(from.Owner) + "\x00" + f.path))[:32]
}

func hashOf(content []byte) string {
	hash := sha256.Sum256(content)
	return hex.EncodeToString(hash[:])
}

// importFile copies f to target, unless that would lose something that was written in this sandbox. The copy's
// modification time is at most latest.
func (imp *importer) importFile(from indexedHome, f file, target string, latest int64) error {
	if f.Size <= maxFileSize {
		if imp.copied+f.Size > imp.budget {
			return fmt.Errorf("one start copies %d MiB, and the next brings more", imp.budget>>20)
		}
		imp.copied += f.Size
	}
	original, err := readFile(from.home, f)
	if err == nil && imp.filter != nil {
		original, err = imp.filter(f.path, original)
	}
	if err != nil {
		return err
	}
	content := original
	if strings.HasSuffix(target, ".jsonl") {
		// The source's agent may be in the middle of writing a line, so only whole lines are copied.
		content = from.pathScheme().RewriteCwd(original[:bytes.LastIndexByte(original, '\n')+1], imp.pathScheme())
	}
	here, err := statFile(imp.home, target)
	absent := errors.Is(err, fs.ErrNotExist)
	var present []byte
	if err == nil {
		present, err = readFile(imp.home, here)
	}
	if err != nil && !absent {
		return err
	}
	next := importedFile{From: from.Owner, Sum: hashOf(original)}
	when := min(f.Time, time.Now().UnixNano(), latest)
	isOwn := !absent && !imp.isUnchangedImport(here)
	if isOwn {
		next.From = ""
		when = here.Time
	}
	isNotes := filepath.Ext(target) == ".md"
	last := imp.Imports[target]
	// sourceBase is the hash of the version that the source had itself imported, if any.
	sourceBase := from.Imports[f.path].Sum
	switch {
	case absent:
		err = writeFile(imp.home, target, content)
	case bytes.Equal(present, content):
		return nil
	case bytes.HasPrefix(content, present):
		err = appendFile(imp.home, target, content[len(present):])
	case isNotes && sourceBase == hashOf(present):
		// The source's file is an edit of exactly this version.
		err = writeFile(imp.home, target, content)
	case !isOwn && (last.From == from.Owner || sourceBase == last.Sum):
		// The file here is an unchanged import, and the source has a later version of it.
		err = writeFile(imp.home, target, content)
	case last.Sum == next.Sum, bytes.HasPrefix(present, content):
		// The file here is ahead of the source's.
		return nil
	case !isNotes, strings.Contains(target, conflictMarker):
		// Both sandboxes have continued the same conversation, or this is a conflict copy already. Each keeps its own.
		return nil
	default:
		// Both sandboxes have edited the same notes, so the source's version is put next to this one.
		return imp.importFile(from, f, strings.TrimSuffix(target, ".md")+conflictMarker+filepath.Base(string(from.Owner))+".md", latest)
	}
	if err == nil {
		err = setModTime(imp.home, target, when)
	}
	if err == nil {
		here, err = statFile(imp.home, target)
	}
	// If the size differs, the agent has written to the file meanwhile, and it no longer counts as an import.
	if err == nil && here.Size == int64(len(content)) {
		next.Copy = here.stamp
		imp.Imports[target] = next
	}
	return err
}

// conflictMarker is part of the name under which another sandbox's version of conflicting notes is saved.
const conflictMarker = ".from-"
