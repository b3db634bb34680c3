package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const versionFile = "store.json"

// A migration takes the layout of the state directory from one version to the next.
// After a crash it is run again, so it must accept its own result, whole or in part, and an empty store.
type migration func(Store) error

// migrations lists them in order. The store's version is one more than their number.
func migrations() []migration { return nil }

// upgrade brings the store to the version that the migrations lead to. If it is there, that costs one read.
func (s Store) upgrade(steps []migration) error {
	current := len(steps) + 1
	if version, marked, err := s.version(current); err != nil || marked && version == current {
		return err
	}
	unlock, err := lockDir(s.State)
	if err != nil {
		return err
	}
	defer unlock()
	version, marked, err := s.version(current) // another start may have been quicker
	if err != nil {
		return err
	}
	if !marked {
		_ = s.mark(version) // no file means the same, so a full disk need not stop anything
	}
	for ; version < current; version++ {
		if err = steps[version-1](s); err == nil {
			err = s.mark(version + 1)
		}
		if err != nil {
			return msg.WithHint(fmt.Errorf("upgrading %s to version %d: %w", s.State, version+1, err), "mend that, and run the command again")
		}
	}
	return nil
}

func (s Store) checkCurrent(steps []migration) error {
	version, marked, err := s.version(len(steps) + 1)
	if entries, _ := os.ReadDir(s.State); err == nil && version <= len(steps) && (marked || len(entries) > 0) {
		return msg.WithHint(fmt.Errorf("%s needs an upgrade, which a dry run does not make", s.State), "run paddock policy list first")
	}
	return err
}

// version reads the store's version, which is 1 if it is not marked.
func (s Store) version(highest int) (version int, marked bool, err error) {
	path := filepath.Join(s.State, versionFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 1, false, nil
	} else if err != nil {
		return 0, false, msg.WithHint(err, homeHint)
	}
	var mark struct{ Version int }
	switch {
	case json.Unmarshal(content, &mark) != nil || mark.Version < 1:
		return 0, false, msg.WithHint(fmt.Errorf("%s is damaged: it has no version", path), "remove that file; nothing else is lost with it")
	case mark.Version > highest:
		return 0, false, msg.WithHint(fmt.Errorf("%s %w", s.State, ErrNewer), "upgrade paddock, or set PADDOCK_HOME to another directory")
	}
	return mark.Version, true, nil
}

func (s Store) mark(version int) error {
	return replaceFile(filepath.Join(s.State, versionFile), fmt.Appendf(nil, "{\"version\": %d}\n", version))
}
