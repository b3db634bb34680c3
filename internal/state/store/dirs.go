// Package store keeps paddock's state between runs: sandboxes, policies, namespaces, trust and keys. A sandbox can see
// nothing in the store but its own home.
//
// Start reading at [Open] and [Sandbox]. Every record is a JSON document, and document.go says how those are locked,
// written and versioned.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const homeHint = "set PADDOCK_HOME to a directory of your own, where paddock can keep its state"

// A Store holds the real paths of paddock's directories.
type Store struct {
	State, Config, Cache string
	// Notice, if set, tells the user that the state is not in its usual place.
	Notice string
}

// Open finds the directories, and creates those that are missing, so that no sandbox can create its own version of one.
func Open(h host.Host) (Store, error) {
	s, err := findDirs(h)
	if err != nil {
		return Store{}, err
	}
	return s, s.markLayout()
}

// OpenForDryRun is like Open, but writes no file.
func OpenForDryRun(h host.Host) (Store, error) {
	s, err := findDirs(h)
	if err != nil {
		return Store{}, err
	}
	_, err = s.checkLayout()
	return s, err
}

// ConfigDir returns the path of the config directory, and does not create it.
func ConfigDir(h host.Host) string { return usualDir(h, "config", "XDG_CONFIG_HOME", ".config") }

// usualDir returns the path of the directory that has that name below PADDOCK_HOME. Without PADDOCK_HOME it lies below
// the XDG variable, or else below xdg in the home.
func usualDir(h host.Host, name, variable, xdg string) string {
	if base := h.Getenv("PADDOCK_HOME"); base != "" {
		return filepath.Join(base, name)
	}
	if set := h.Getenv(variable); filepath.IsAbs(set) {
		return filepath.Join(set, "paddock")
	}
	return filepath.Join(h.Home, xdg, "paddock")
}

// findDirs finds and creates the directories: below PADDOCK_HOME if that is set, and otherwise where the XDG
// specification puts them.
func findDirs(h host.Host) (Store, error) {
	var found Store
	base := h.Getenv("PADDOCK_HOME")
	if base != "" && !filepath.IsAbs(base) {
		return Store{}, msg.WithHint(fmt.Errorf("PADDOCK_HOME is %q, which is not an absolute path", base), homeHint)
	}
	for _, wanted := range []struct {
		path                *string
		name, variable, xdg string
	}{
		{&found.State, "state", "XDG_STATE_HOME", ".local/state"},
		{&found.Config, "config", "XDG_CONFIG_HOME", ".config"},
		{&found.Cache, "cache", "XDG_CACHE_HOME", ".cache"},
	} {
		dir := usualDir(h, wanted.name, wanted.variable, wanted.xdg)
		resolved, err := ensureDir(dir)
		readOnly := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
		switch {
		case readOnly && wanted.path == &found.Config:
			// paddock only reads the config directory, so it may be read-only or absent.
			if resolved, err = filepath.EvalSymlinks(dir); err != nil {
				resolved, err = dir, nil
			}
		case readOnly && base == "":
			resolved, err = fallbackDir(h, wanted.name)
			if wanted.path == &found.State {
				found.Notice = fmt.Sprintf("%s cannot be written, so sandboxes are kept in %s; set PADDOCK_HOME to choose the place", dir, resolved)
			}
		}
		if err != nil {
			return Store{}, msg.WithHint(fmt.Errorf("opening paddock's %s directory: %w", wanted.name, err), homeHint)
		}
		*wanted.path = resolved
	}
	return found, nil
}

// Dirs lists the directories.
func (s Store) Dirs() []string { return []string{s.State, s.Config, s.Cache} }

// ensureDir creates dir if needed, checks that it is writable, and returns its real path.
func ensureDir(dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return "", &fs.PathError{Op: "write", Path: dir, Err: err}
	}
	return filepath.EvalSymlinks(dir)
}

// fallbackDir returns a directory in /var/tmp for a user whose home is read-only. Another user could have created it
// first, so its owner and mode are checked.
func fallbackDir(h host.Host, name string) (string, error) {
	base := "/var/tmp/paddock-" + strconv.Itoa(h.UID)
	if err := os.Mkdir(base, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	var stat unix.Stat_t
	if err := unix.Lstat(base, &stat); err != nil || stat.Mode != unix.S_IFDIR|0o700 || int(stat.Uid) != h.UID {
		return "", fmt.Errorf("your home is read-only, and %s is not a directory that is yours alone", base)
	}
	return ensureDir(filepath.Join(base, name))
}
