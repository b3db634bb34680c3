// Package quarantine keeps the changes that the gate has refused, until the user lands them.
//
// Each item is a directory with a record and the content. An item of the first format was moved out of the workspace.
// Its content may be a whole directory, and may still lie in the workspace, under a name that no program looks for.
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
	// MaxItems bounds the items. Past it, what is refused is only in the sandbox's copy.
	MaxItems = 1000
	// asidePrefix starts the name of content that lies in the workspace.
	asidePrefix = ".paddock-quarantine-"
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
	// substitute is the digest of the one file that the item may replace, if any.
	substitute string
}

func newItem(tree, name string) Item {
	return Item{id: strconv.FormatInt(time.Now().UnixNano(), 10), tree: tree, name: name}
}

// aside is the item's name in the workspace. No pattern for the real name's start or end matches it.
func (i Item) aside() string {
	base := filepath.Base(i.name)
	return asidePrefix + base[:min(len(base), maxAsideStem)] + "-" + i.id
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

// Restore puts an item of the first format back. It fails with fs.ErrExist if anything but paddock's own substitute is there.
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
