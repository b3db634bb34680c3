package journal

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A Writer changes the user's files and records that in one segment. Its caller holds the workspace's lock for every call.
// Several goroutines may use it at once, for different paths.
type Writer struct {
	segment     string
	log, landed *os.File
	kept        *safefs.Dir
	// isRoot makes a replaced file keep its owner, who would otherwise lose it to root.
	isRoot bool

	// mu guards the two open files and the fields below.
	mu sync.Mutex
	// prefix and count make the names in kept.
	prefix string
	count  int
	// lastLanded has what this Writer has landed at each path.
	lastLanded map[string]safefs.Info
	// size counts the bytes that it has added to the segment, and bulk those of them that count towards MaxBulk.
	size, bulkSize int64
}

// A Target is a path in the workspace, as the caller has seen it.
type Target struct {
	safefs.Location
	// Path is from the workspace's top.
	Path string
	// Bulk is the dependency or build directory that holds it, if any.
	Bulk string
	// Secret says that no diff is to show the content.
	Secret bool
	// Present is what the caller saw there. If it has changed since, a Writer leaves it alone and fails with safefs.ErrChanged.
	Present safefs.Expected
}

// NewWriter opens a segment, and makes it if need be.
func NewWriter(segment string) (*Writer, error) {
	w := &Writer{segment: segment, prefix: rand.Text()[:8] + "-", lastLanded: map[string]safefs.Info{}, isRoot: os.Geteuid() == 0}
	err := os.MkdirAll(filepath.Join(segment, keptDir), 0o700)
	if err == nil {
		w.kept, err = safefs.OpenDir(filepath.Join(segment, keptDir))
	}
	if err == nil {
		w.log, err = w.openFile(logFile)
	}
	if err == nil {
		w.landed, err = w.openFile(landedFile)
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Writer) openFile(name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(w.segment, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// Segment is the directory that w writes to.
func (w *Writer) Segment() string { return w.segment }

// Close does nothing for a nil Writer.
func (w *Writer) Close() {
	if w == nil {
		return
	}
	addSize(w.segment, w.size)
	w.kept.Close()
	w.log.Close()
	w.landed.Close()
}

// Landed describes the file that w last put at a path, as it was just before the rename.
func (w *Writer) Landed(path string) safefs.Info {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastLanded[path]
}

func (w *Writer) setLanded(path string, info safefs.Info) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if info.Exists() {
		w.lastLanded[path] = info
	} else {
		delete(w.lastLanded, path)
	}
}

// Put replaces the target with c, and keeps the old version.
func (w *Writer) Put(t Target, c *safefs.Content) error { return w.put(t, c, "") }

// put is Put for content that may already be in the journal. kept is the path of that kept file, or "".
func (w *Writer) put(t Target, c *safefs.Content, kept string) error {
	temp := w.tempSpot(t)
	wasGrowing := c.Growing
	if err := t.Dir.Stage(c, temp); err != nil {
		return err
	}
	if c.Growing && !wasGrowing {
		temp.Discard()
		return safefs.ErrChanged
	}
	v := Version{Mode: c.Mode, Link: store.Path(c.Data)}
	if !c.IsLink() {
		v = Version{Sum: sumOf(c), Kept: kept}
		if kept == "" && t.Bulk == "" && !t.Secret && c.InMemory() && !c.Growing {
			v.Landed = w.saveLanded(c.Data)
		}
	}
	err := w.replace(t, temp, v)
	if err != nil {
		temp.Discard()
	}
	return err
}

// Adopt moves a regular file to the target. Nobody else may have a way to write that file.
func (w *Writer) Adopt(t Target, from safefs.Location) error {
	if !t.Present.Exists() {
		return w.replace(t, from, Version{})
	}
	temp := w.tempSpot(t)
	if err := from.Dir.Rename(from.Name, temp.Dir, temp.Name); err != nil {
		return err
	}
	err := w.replace(t, temp, Version{})
	if err != nil {
		return errors.Join(err, temp.Dir.Rename(temp.Name, from.Dir, from.Name))
	}
	return nil
}

// replace swaps the file at temp into the target. v holds what is known about its content.
func (w *Writer) replace(t Target, temp safefs.Location, v Version) error {
	if err := w.keepOwner(t, temp); err != nil {
		return err
	}
	staged, err := temp.Dir.Stat(temp.Name)
	if err != nil {
		return err
	}
	shape := versionOf(staged)
	v.Mode, v.Size, v.Mtime, v.Inode = shape.Mode, shape.Size, shape.Mtime, shape.Inode
	err = w.changeAndKeep(t, v, temp, func() error { return t.Dir.Swap(t.Name, t.Present, temp) })
	if err == nil {
		w.setLanded(t.Path, staged)
	}
	return err
}

func (w *Writer) keepOwner(t Target, spot safefs.Location) error {
	if !w.isRoot || !t.Present.Exists() || t.Present.UID == 0 && t.Present.GID == 0 {
		return nil
	}
	return spot.Dir.Chown(spot.Name, t.Present.UID, t.Present.GID)
}

// Remove takes a file or a link away.
func (w *Writer) Remove(t Target) error {
	temp := w.tempSpot(t)
	err := w.changeAndKeep(t, Version{}, temp, func() error { return t.Dir.MoveAside(t.Name, t.Present, temp) })
	if err == nil {
		w.setLanded(t.Path, safefs.Info{})
	}
	return err
}

// changeAndKeep records a change, and runs step, which must leave the old version at temp. It then keeps or deletes that
// version.
func (w *Writer) changeAndKeep(t Target, v Version, temp safefs.Location, step func() error) error {
	r, keptName, err := w.newRecord(t, v)
	if err != nil {
		return err
	}
	if keptName != "" && temp.Dir == w.kept {
		keptName = temp.Name
	} else if keptName != "" {
		// On another file system it is copied first, so that a full disk there stops the change.
		if err := w.keepCopy(t, keptName); err != nil {
			return err
		}
	}
	if keptName != "" {
		r.Old.Kept = w.keptPath(keptName)
	}
	if err := w.logAndRun(r, step); err != nil {
		if keptName != "" && temp.Dir != w.kept {
			safefs.Location{Dir: w.kept, Name: keptName}.Discard()
		}
		return err
	}
	if keptName != "" {
		w.countKept(t, keptName)
	}
	if t.Present.Exists() && (keptName == "" || temp.Dir != w.kept) {
		temp.Discard()
	}
	return nil
}

// countKept adds a kept version to the Writer's totals. It counts disk use, which for a sparse file is less than the size.
func (w *Writer) countKept(t Target, keptName string) {
	size := w.kept.DiskUse(keptName)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size += size
	if t.Bulk != "" {
		w.bulkSize += size
	}
}

// newRecord makes the record of a change, and a name for the old content if that is to be kept.
func (w *Writer) newRecord(t Target, v Version) (r record, keptName string, err error) {
	r = record{Path: store.Path(t.Path), Bulk: store.Path(t.Bulk), Old: versionOf(t.Present.Info), New: v, Secret: t.Secret}
	if t.Present.IsLink() {
		target, err := t.Dir.Readlink(t.Name)
		if err != nil {
			return r, "", safefs.ErrChanged
		}
		r.Old.Link = store.Path(target)
	}
	r.Again = t.Present.Exists() && w.Landed(t.Path).Unmodified(t.Present.Info)
	if r.Again || !t.Present.IsRegular() {
		return r, "", nil
	}
	if t.Bulk != "" && !w.fitsBulk(t.Dir.DiskUse(t.Name)) {
		return r, "", nil
	}
	return r, w.newName(), nil
}

func (w *Writer) fitsBulk(size int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.bulkSize+size <= MaxBulk
}

func (w *Writer) keepCopy(t Target, name string) error {
	old, err := t.Dir.Read(t.Name, t.Present.Info)
	if err != nil {
		return err
	}
	defer old.Close()
	return w.kept.Write(name, old)
}

// tempSpot returns a temporary name for a version on its way to or from the target. It is in the segment if that is on the
// same mount, and otherwise beside the target.
func (w *Writer) tempSpot(t Target) safefs.Location {
	if t.Dir.SameMount(w.kept) {
		return safefs.Location{Dir: w.kept, Name: w.newName()}
	}
	return safefs.Location{Dir: t.Dir, Name: safefs.TempName()}
}

func (w *Writer) newName() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count++
	return w.prefix + strconv.Itoa(w.count)
}

func (w *Writer) keptPath(name string) string {
	return filepath.Base(w.segment) + "/" + keptDir + "/" + name
}

// saveLanded appends to the landedFile, and returns the value for Version.Landed. On failure it returns 0, and a diff only
// shows less.
func (w *Writer) saveLanded(data []byte) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	offset, err := w.landed.Seek(0, io.SeekEnd)
	if err != nil || offset > maxLanded {
		return 0
	}
	if _, err := w.landed.Write(data); err != nil {
		return 0
	}
	w.size += int64(len(data))
	return offset + 1
}

// logAndRun writes r to the log and then runs step, so that no kept version lacks a record. If step fails, it removes the
// record again.
func (w *Writer) logAndRun(r record, step func() error) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	end, err := w.log.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	// The line break comes first, and so also ends a line that a crash has cut short.
	if _, err = w.log.Write(append([]byte{'\n'}, line...)); err == nil {
		err = step()
	}
	if err != nil {
		return errors.Join(err, w.log.Truncate(end))
	}
	if r.needsDoneMark() {
		_, _ = w.log.WriteString(doneMark) // If the mark is missing, Read goes by the path's next record.
	}
	return nil
}

func (w *Writer) logAndRunDir(t Target, mode uint32, step func() error) error {
	return w.logAndRun(record{Path: store.Path(t.Path), Bulk: store.Path(t.Bulk), Old: versionOf(t.Present.Info), New: Version{Mode: mode}}, step)
}

// Mkdir makes a directory with the permissions of like.
func (w *Writer) Mkdir(t Target, like safefs.Info) error {
	return w.logAndRunDir(t, like.Mode&^0o7000, func() error {
		err := t.Dir.Mkdir(t.Name, like.Perm())
		if errors.Is(err, fs.ErrExist) {
			return safefs.ErrChanged
		} else if err != nil {
			return err
		}
		// The umask may have narrowed it. A file system with no modes keeps what it has.
		if made, _ := t.Dir.Stat(t.Name); made.IsDir() && made.Perm() != like.Perm() {
			_ = t.Dir.Chmod(t.Name, made.Mode&0o7000|like.Perm())
		}
		return nil
	})
}

// ChmodDir sets the permissions of a directory.
func (w *Writer) ChmodDir(t Target, perm uint32) error {
	mode := t.Present.Mode&^0o777 | perm
	return w.logAndRunDir(t, mode, func() error { return t.Dir.Chmod(t.Name, mode&0o7777) })
}

// RemoveDir removes a directory, if it is empty.
func (w *Writer) RemoveDir(t Target) error {
	return w.logAndRunDir(t, 0, func() error { return t.Dir.RemoveDir(t.Name) })
}

// Moved records that the file at the target was at the path from, until a directory above it was renamed.
func (w *Writer) Moved(t Target, from, fromBulk string) error {
	v := versionOf(t.Present.Info)
	switch {
	case t.Present.IsLink():
		target, err := t.Dir.Readlink(t.Name)
		if err != nil {
			return err
		}
		v.Link = store.Path(target)
	case t.Present.IsRegular():
		name := w.newName()
		if t.Dir.Link(t.Name, w.kept, name) != nil {
			if err := w.keepCopy(t, name); err != nil {
				return err
			}
		}
		v.Kept = w.keptPath(name)
		w.countKept(t, name)
	}
	w.setLanded(from, safefs.Info{})
	done := func() error { return nil }
	return errors.Join(
		w.logAndRun(record{Path: store.Path(from), Bulk: store.Path(fromBulk), Old: v}, done),
		w.logAndRun(record{Path: store.Path(t.Path), Bulk: store.Path(t.Bulk), New: v}, done))
}
