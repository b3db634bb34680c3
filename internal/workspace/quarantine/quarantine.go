// Package quarantine keeps what was taken out of a workspace, and puts it back. It follows no link and overwrites nothing.
//
// Each item is a directory with a record and the content. Where the content cannot be moved there,
// it stays in its own directory of the workspace, under a name that no program looks for.
package quarantine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// MaxItems bounds the records. Past it, what is taken is only renamed.
	MaxItems = 1000
	// AsidePrefix starts the name of content that stays in the workspace.
	AsidePrefix = ".paddock-quarantine-"
	// DirName is the name of the quarantine in a state directory.
	DirName = "quarantine"

	recordFile  = "record"
	contentFile = "content"
	// maxAsideStem leaves room in a name for the prefix and the id.
	maxAsideStem = 100
)

// A Store is one sandbox's quarantine. Its callers take turns.
type Store struct{ dir string }

// In returns the quarantine in a sandbox's state directory.
func In(stateDir string) Store { return Store{filepath.Join(stateDir, DirName)} }

// An Item is one version of one path.
type Item struct {
	Path string    `json:"path"`
	Time time.Time `json:"time"`
	// Kept is where the content is now.
	Kept string `json:"kept"`
	// Removed says that the sandbox removed the path, so there is no content.
	Removed bool `json:"removed,omitempty"`
	// Reason says why it did not land. An item of the first format has none.
	Reason string `json:"reason,omitempty"`

	id, tree, name string
	// substitute is the digest of what paddock wrote in the item's place, if anything.
	substitute string
}

func newItem(tree, name string) Item {
	return Item{id: strconv.FormatInt(time.Now().UnixNano(), 10), tree: tree, name: name}
}

// aside is the item's name in the workspace. No pattern for the real name's start or end matches it.
func (i Item) aside() string {
	base := filepath.Base(i.name)
	return AsidePrefix + base[:min(len(base), maxAsideStem)] + "-" + i.id
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// openDir opens a directory in root and makes it writable until done is called: a sandbox can close it to keep a file there.
func openDir(root *os.Root, name string) (dir *os.File, done func(), err error) {
	if dir, err = root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0); err != nil {
		return nil, nil, err
	}
	if info, err := dir.Stat(); err == nil && info.Mode()&0o300 != 0o300 && dir.Chmod(info.Mode()|0o300) == nil {
		return dir, func() { _ = dir.Chmod(info.Mode()); dir.Close() }, nil
	}
	return dir, func() { dir.Close() }, nil
}

// Take moves name out of root, and writes substitute in its place unless that is nil. It reports whether there is a record.
func (s Store) Take(root *os.Root, name string, substitute []byte) (recorded bool, err error) {
	item := newItem(root.Name(), name)
	parent, done, err := openDir(root, filepath.Dir(name))
	if err != nil {
		return false, err
	}
	defer done()
	// This one call makes it harmless, and needs no room on any disk.
	if err := rename(parent, filepath.Base(name), parent, item.aside()); err != nil {
		return false, err
	}
	if substitute != nil {
		item.substitute = digest(substitute)
		err = create(root, name, 0o644, substitute)
	}
	if dir, recordErr := s.record(item); recordErr == nil {
		defer dir.Close()
		// Across file systems this fails, and Settle copies it once nothing can be writing to it.
		_ = rename(parent, item.aside(), dir, contentFile)
		recorded = true
	}
	return recorded, err
}

// Keep stores data as a version of the file name in tree.
func (s Store) Keep(tree, name string, mode fs.FileMode, data []byte) error {
	dir, err := s.record(newItem(tree, name))
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.WriteFile(filepath.Join(dir.Name(), contentFile), data, mode.Perm())
}

func (s Store) record(item Item) (*os.File, error) {
	if entries, _ := os.ReadDir(s.dir); len(entries) >= MaxItems {
		return nil, errors.New("the quarantine is full")
	}
	dir := filepath.Join(s.dir, item.id)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, recordFile), []byte(item.tree+"\x00"+item.name+"\x00"+item.substitute), 0o600); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir)) // it would count towards MaxItems
	}
	return os.Open(dir)
}

// List returns the items, oldest first.
func (s Store) List() ([]Item, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	items := []Item{}
	for _, entry := range entries {
		dir := filepath.Join(s.dir, entry.Name())
		data, _ := os.ReadFile(filepath.Join(dir, recordFile))
		fields := strings.Split(string(data), "\x00")
		nanos, err := strconv.ParseInt(entry.Name(), 10, 64)
		if err != nil || len(fields) < 3 {
			continue
		}
		item := Item{
			Path: filepath.Join(fields[0], fields[1]), Time: time.Unix(0, nanos).UTC(),
			id: entry.Name(), tree: fields[0], name: fields[1], substitute: fields[2],
		}
		if len(fields) >= 5 {
			item.Removed, item.Reason = fields[3] == kindRemoval, fields[4]
		}
		if item.Removed {
			items = append(items, item)
			continue
		}
		for _, item.Kept = range []string{filepath.Join(dir, contentFile), filepath.Join(filepath.Dir(item.Path), item.aside())} {
			if _, err := os.Lstat(item.Kept); err == nil {
				items = append(items, item)
				break
			}
		}
	}
	return items, nil
}

func (i Item) isAside() bool { return filepath.Base(i.Kept) != contentFile }

// roots opens the item's tree and its directory in the store.
func (s Store) roots(item Item, use func(tree, own *os.Root) error) error {
	tree, err := os.OpenRoot(item.tree)
	if err != nil {
		return err
	}
	defer tree.Close()
	own, err := os.OpenRoot(filepath.Join(s.dir, item.id))
	if err != nil {
		return err
	}
	defer own.Close()
	return use(tree, own)
}

// Settle copies in the small items that are still in the workspace. One that cannot be copied stays there.
func (s Store) Settle() {
	items, _ := s.List()
	for _, item := range items {
		if !item.isAside() {
			continue
		}
		_ = s.roots(item, func(tree, own *os.Root) error {
			const partial = "partial"
			aside := filepath.Join(filepath.Dir(item.name), item.aside())
			if err := copyAll(tree, aside, own, partial, new(maxCopy)); err != nil {
				return own.RemoveAll(partial)
			}
			if err := own.Rename(partial, contentFile); err != nil {
				return err
			}
			return tree.RemoveAll(aside)
		})
	}
}

// Restore puts an item back. It fails with fs.ErrExist if anything but paddock's own substitute is there.
func (s Store) Restore(item Item) error {
	return s.roots(item, func(tree, own *os.Root) error {
		if _, err := tree.Lstat(item.name); err == nil {
			if data, err := read(tree, item.name, maxCopy); err != nil || digest(data) != item.substitute {
				return fs.ErrExist
			}
			if err := tree.Remove(item.name); err != nil {
				return err
			}
		}
		if err := tree.MkdirAll(filepath.Dir(item.name), 0o755); err != nil {
			return err
		}
		parent, done, err := openDir(tree, filepath.Dir(item.name))
		if err != nil {
			return err
		}
		defer done()
		if !item.isAside() {
			if err := bringBack(item, own, tree, parent); err != nil {
				return err
			}
		}
		if err := rename(parent, item.aside(), parent, filepath.Base(item.name)); err != nil {
			return err
		}
		return os.RemoveAll(own.Name())
	})
}

// bringBack moves an item's content to its name aside, in parent.
func bringBack(item Item, own, tree *os.Root, parent *os.File) error {
	dir, err := own.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err = rename(dir, contentFile, parent, item.aside()); errors.Is(err, syscall.EXDEV) {
		err = copyAll(own, contentFile, tree, filepath.Join(filepath.Dir(item.name), item.aside()), new(maxCopy))
	}
	return err
}
