package journal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// maxLine is more than a record with three paths of the greatest length, each byte escaped.
const maxLine = 256 << 10

// ErrNotKept reports a version whose content is not there.
var ErrNotKept = errors.New("that version was not kept")

// A Change is the net effect of consecutive records on one path, with no change by anyone else in between.
type Change struct {
	Path string
	// Bulk is the dependency or build directory that holds the path, if any.
	Bulk     string
	Old, New Version
	// Secret says that no diff is to show the content.
	Secret bool
	// Overtaken says that someone else changed the path afterwards, and that a later Change starts from their version.
	Overtaken bool
}

// Read sums up the records of segments, which are given oldest first. A directory comes before what it holds.
func Read(segments []string) ([]Change, error) {
	byPath := map[string][]Change{}
	// An unconfirmed record waits for the path's next record. If both start from the same version, the first never happened.
	waiting := map[string]record{}
	collect := func(r record) {
		path := string(r.Path)
		if earlier, ok := waiting[path]; ok && !earlier.Old.isUnchangedIn(r.Old) {
			byPath[path] = appendRecord(byPath[path], earlier)
		}
		delete(waiting, path)
		if r.unconfirmed {
			waiting[path] = r
		} else {
			byPath[path] = appendRecord(byPath[path], r)
		}
	}
	for _, segment := range segments {
		if err := readLog(segment, collect); err != nil {
			return nil, err
		}
	}
	for path, r := range waiting {
		byPath[path] = appendRecord(byPath[path], r)
	}
	var changes []Change
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		for _, c := range byPath[path] {
			if !c.Old.Same(c.New) {
				changes = append(changes, c)
			}
		}
	}
	return changes, nil
}

// appendRecord merges a record into the last change of its path, or starts a new change if someone else has changed the
// path in between.
func appendRecord(changes []Change, r record) []Change {
	if len(changes) > 0 {
		last := &changes[len(changes)-1]
		if r.Again || last.New.isUnchangedIn(r.Old) {
			last.New, last.Secret = r.New, last.Secret || r.Secret
			// A path that was ever outside such a directory is shown in full.
			if r.Bulk == "" {
				last.Bulk = ""
			}
			return changes
		}
		last.Overtaken = true
	}
	return append(changes, Change{Path: string(r.Path), Bulk: string(r.Bulk), Old: r.Old, New: r.New, Secret: r.Secret})
}

// readLog calls visit for each valid record in a segment, oldest first.
func readLog(segment string, visit func(record)) error {
	file, err := os.Open(filepath.Join(segment, logFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		r, ok := parseRecord(lines.Bytes())
		r.Old.segment, r.New.segment = segment, segment
		if ok && r.happened() {
			visit(r)
		}
	}
	return lines.Err()
}

// parseRecord decodes one line of the log. It reports false for a line that is invalid, or that a crash has cut short.
func parseRecord(line []byte) (r record, ok bool) {
	ok = json.Unmarshal(line, &r) == nil && isClean(string(r.Path))
	r.unconfirmed = r.needsDoneMark() && !bytes.HasSuffix(line, []byte(doneMark))
	for _, v := range []Version{r.Old, r.New} {
		ok = ok && v.Size >= 0 && v.Landed >= 0 && (v.Kept == "" || isClean(v.Kept))
	}
	return r, ok
}

func isClean(path string) bool {
	return path != "." && filepath.IsLocal(path) && filepath.Clean(path) == path
}

// happened reports false if a crash came between writing the record and making the change. The kept file is then missing,
// or still holds the new version.
func (r record) happened() bool {
	if r.Old.Kept == "" {
		return true
	}
	info, err := os.Lstat(r.Old.keptFile())
	if err != nil {
		return false
	}
	is := func(v Version) bool { return info.Size() == v.Size && info.ModTime().UnixNano() == v.Mtime }
	return is(r.Old) || !is(r.New)
}

func (v Version) keptFile() string { return filepath.Join(filepath.Dir(v.segment), v.Kept) }

// Same reports whether two versions have the same type, permissions and content.
func (v Version) Same(other Version) bool {
	return v.Info().FileMode() == other.Info().FileMode() && v.SameContent(other)
}

// SameContent is Same without the permissions.
func (v Version) SameContent(other Version) bool {
	switch {
	case v.Mode&^0o7777 != other.Mode&^0o7777 || v.Size != other.Size || v.Link != other.Link:
		return false
	case !v.Info().IsRegular() || v.Kept != "" && v.Kept == other.Kept:
		return true
	}
	ours := v.sum()
	return ours != "" && ours == other.sum()
}

// isUnchangedIn reports whether later, a later version of the same path, is still v. It may rely on the file's time, and
// so proves nothing about a version whose time a sandbox has set.
func (v Version) isUnchangedIn(later Version) bool {
	untouched := v.Info().IsRegular() && v.Info() == later.Info() && v.Inode == later.Inode
	return untouched && (v.Sum == "" || later.Sum == "") || v.Same(later)
}

func (v Version) sum() string {
	if v.Sum != "" {
		return v.Sum
	}
	c, err := v.keptContent()
	if err != nil {
		return ""
	}
	defer c.Close()
	return sumOf(c)
}

// keptContent opens the kept file of a version. It fails with ErrNotKept if there is none, or if Shrink has emptied it.
func (v Version) keptContent() (*safefs.Content, error) {
	if v.Kept == "" {
		return nil, ErrNotKept
	}
	dir, err := safefs.OpenDir(filepath.Dir(v.keptFile()))
	if err != nil {
		return nil, ErrNotKept
	}
	defer dir.Close()
	name := filepath.Base(v.Kept)
	if v.Mode&0o400 == 0 {
		_ = dir.Chmod(name, 0o400) // if this fails, so does the read
	}
	c, err := dir.ReadPath(name)
	if err == nil && (c == nil || c.Size == 0 && v.Size > 0) {
		return nil, ErrNotKept
	}
	return c, err
}

// Open returns the content of a regular file's version. If the journal has not kept it, Open reads path in the workspace
// at root, provided that the file still has that version.
func (v Version) Open(root, path string) (io.ReadCloser, error) {
	if c, err := v.keptContent(); err == nil {
		return c.ReadCloser(), nil
	}
	if data, err := v.landedData(); err == nil {
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	top, err := safefs.OpenDir(root)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	c, err := top.ReadPath(path)
	if err != nil {
		return nil, err
	} else if c == nil || !v.isUnchangedIn(versionOfContent(c)) {
		c.Close()
		return nil, ErrNotKept
	}
	return c.ReadCloser(), nil
}

func (v Version) landedData() ([]byte, error) {
	if v.Landed == 0 || v.Size > safefs.MaxInMemory {
		return nil, ErrNotKept
	}
	file, err := os.Open(filepath.Join(v.segment, landedFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, v.Size)
	_, err = file.ReadAt(data, v.Landed-1)
	return data, err
}

func versionOfContent(c *safefs.Content) Version {
	v := versionOf(c.Info)
	if c.IsLink() {
		v.Link = store.Path(c.Data)
	} else {
		v.Sum = sumOf(c)
	}
	return v
}
