package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// ErrNewer marks what a later release of paddock wrote. It is never changed.
var ErrNewer = errors.New("was written by a newer paddock")

// fields is a document of any version, taken apart at the top level.
type fields map[string]json.RawMessage

// A format is one kind of JSON document, which holds a T and a "version".
//
// The version is one more than the number of migrations: the first turns version 1 into 2, and so on.
// A document is migrated when it is read, and stays as it is on disk until it is next changed.
// A field that is added needs no migration, since a release that does not know it keeps it.
type format[T any] struct {
	migrations []func(fields) error
}

func (f format[T]) version() int { return len(f.migrations) + 1 }

// read fails with fs.ErrNotExist if there is no such document.
func (f format[T]) read(path string) (T, error) {
	value, _, err := f.load(path)
	return value, err
}

func (f format[T]) load(path string) (value T, all fields, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return value, nil, err
	}
	damaged := func(cause error) error {
		return msg.WithHint(fmt.Errorf("%s is damaged: %w", path, cause), "mend that file or remove it; nothing else is lost with it")
	}
	var version int
	if err := json.Unmarshal(content, &all); err != nil {
		return value, nil, damaged(err)
	} else if json.Unmarshal(all["version"], &version) != nil || version < 1 {
		return value, nil, damaged(errors.New("it has no version"))
	} else if version > f.version() {
		return value, nil, msg.WithHint(fmt.Errorf("%s %w", path, ErrNewer), "upgrade paddock")
	}
	for _, migrate := range f.migrations[version-1:] {
		if err := migrate(all); err != nil {
			return value, nil, damaged(err)
		}
		if content, err = json.Marshal(all); err != nil {
			return value, nil, damaged(err)
		}
	}
	if err := json.Unmarshal(content, &value); err != nil {
		return value, nil, damaged(err)
	}
	return value, all, nil
}

// update changes a document, or makes it from a zero T. Updates wait for each other, and
// a reader or a crash finds the old content or the new. An error from change writes nothing.
func (f format[T]) update(path string, change func(value *T, exists bool) error) error {
	unlock, err := lockDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unlock()
	value, all, err := f.load(path)
	exists := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		all = fields{}
	} else if err != nil {
		return err
	}
	// What this release knows is replaced, even by nothing. The rest is kept.
	known, err := split(value)
	if err != nil {
		return err
	}
	for name := range known {
		delete(all, name)
	}
	if err := change(&value, exists); err != nil {
		return err
	}
	if known, err = split(value); err != nil {
		return err
	}
	maps.Copy(all, known)
	all["version"] = json.RawMessage(strconv.Itoa(f.version()))
	content, err := json.MarshalIndent(all, "", "  ")
	if err != nil {
		return err
	}
	if err := replace(path, append(content, '\n')); err != nil {
		return msg.WithHint(fmt.Errorf("saving %s: %w", path, err), "check that the disk has room, and that the directory is yours")
	}
	return nil
}

// remove deletes a document, even a damaged one, but none that is newer.
func (f format[T]) remove(path string) error {
	unlock, err := lockDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := f.read(path); errors.Is(err, ErrNewer) {
		return err
	}
	// A write that was killed leaves its content behind, and that may hold a key.
	return errors.Join(absentIsFine(os.Remove(tempFor(path))), os.Remove(path))
}

func split[T any](value T) (all fields, err error) {
	content, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(content, &all)
	}
	return all, err
}

// lockDir locks the directory itself, so there is no lock file to go stale.
func lockDir(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, msg.WithHint(err, homeHint)
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		file.Close()
		return nil, msg.WithHint(fmt.Errorf("locking %s: %w", dir, err), homeHint)
	}
	return func() { file.Close() }, nil
}

func tempFor(path string) string { return filepath.Join(filepath.Dir(path), ".new") }

// replace needs the directory's lock, under which one name serves for every new file.
func replace(path string, content []byte) error {
	temp, err := os.OpenFile(tempFor(path), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = temp.Write(content)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return os.Rename(temp.Name(), path)
}
