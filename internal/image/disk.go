package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/image/layers"
	"github.com/paddock-sandbox/paddock/internal/image/source"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// The cache has a directory for each image, which gets its place in one step and is locked by all who use it.
// Another layout will get another name.
const (
	layoutName = "images/v1"
	// heldName has the images, by the digits of their IDs.
	heldName = "held"
	// namesName has a label for each name, and workName a directory for each name that is being fetched, both by key.
	namesName, workName = "names", "work"

	aboutName, derivedName = "about.json", "derived"
	// archivedName, among the derived files, says that an engine may have a copy.
	archivedName = "archived"

	lockPause = 20 * time.Millisecond
)

// about describes an image in its directory.
type about struct {
	Config Config    `json:"config"`
	Size   int64     `json:"size"`
	Added  time.Time `json:"added"`
}

// A label says where a name led when it was last fetched.
type label struct {
	store.Pin
	// Stamp is the key of what a local source looked like then.
	Stamp string `json:"stamp,omitempty"`
}

func key(s string) string { return source.Digest([]byte(s)).Hex }

func (c Cache) path(parts ...string) string {
	return filepath.Join(c.Store.Cache, layoutName, filepath.Join(parts...))
}

func (c Cache) dirOf(id string) string { return c.path(heldName, strings.TrimPrefix(id, idPrefix)) }

func readJSON[T any](path string) (value T, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &value)
	}
	return value, err
}

func writeJSON[T any](path string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return safefs.WriteCache(path, content)
}

// cached fails with fs.ErrNotExist unless the name leads to an image, and its source is as it was.
func (c Cache) cached(n name, stamp string) (*Image, error) {
	l, err := readJSON[label](c.path(namesName, key(n.full)))
	if err != nil || stamp != "" && l.Stamp != key(stamp) {
		return nil, fs.ErrNotExist // a label that a crash has damaged is written anew
	}
	return c.hold(l.Pin)
}

// hold fails with fs.ErrNotExist if the image is not in the cache.
func (c Cache) hold(pin store.Pin) (*Image, error) {
	if !isID(pin.ID) {
		return nil, fs.ErrNotExist
	}
	dir, err := lock(c.dirOf(pin.ID), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	a, err := readJSON[about](filepath.Join(dir.Name(), aboutName))
	if err != nil {
		dir.Close()
		return nil, msg.WithHint(fmt.Errorf("its copy in the cache is damaged: %s", err.Error()), "remove "+dir.Name())
	}
	root := filepath.Join(dir.Name(), layers.RootName)
	return &Image{ID: pin.ID, Name: string(pin.Name), Digest: pin.Digest, Config: a.Config, Root: root, hold: dir}, nil
}

// lock locks a directory until the file is closed. It fails with fs.ErrNotExist also if that was moved away meanwhile.
func lock(path string, how int) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), how)
	}
	locked, _ := dir.Stat()
	if present, _ := os.Stat(path); err == nil && !os.SameFile(locked, present) {
		err = fs.ErrNotExist
	}
	if err != nil {
		dir.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return dir, nil
}

// claim makes a directory of workName, and waits until it is this process's alone.
func (c Cache) claim(ctx context.Context, name string) (*os.File, error) {
	for {
		if err := os.MkdirAll(c.path(workName, name), 0o700); err != nil {
			return nil, err
		}
		dir, err := lock(c.path(workName, name), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			return dir, err
		}
		select {
		case <-time.After(lockPause):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
