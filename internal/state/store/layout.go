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

// layoutFile marks the state directory with the version of its layout. The layout is never migrated: see format. The
// mark exists so that a release that reorganises the directory can keep older releases out of it.
const (
	layoutFile    = "store.json"
	layoutVersion = 1
)

// checkLayout refuses a state directory that a newer release has marked, and reports whether it is marked at all. A
// directory with no mark has version 1.
func (s Store) checkLayout() (marked bool, err error) {
	path := filepath.Join(s.State, layoutFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, msg.WithHint(err, homeHint)
	}
	var mark struct{ Version int }
	if err := json.Unmarshal(content, &mark); err != nil || mark.Version < 1 {
		return false, msg.WithHint(fmt.Errorf("%s is damaged: it has no version", path), "remove that file; nothing else is lost with it")
	}
	if mark.Version > layoutVersion {
		return false, msg.WithHint(fmt.Errorf("%s %w", s.State, ErrNewer), "upgrade paddock, or set PADDOCK_HOME to another directory")
	}
	return true, nil
}

// markLayout is like checkLayout, but also writes the mark if there is none. For a marked directory it costs one read.
func (s Store) markLayout() error {
	if marked, err := s.checkLayout(); marked || err != nil {
		return err
	}
	unlock, err := lockDir(s.State)
	if err != nil {
		return err
	}
	defer unlock()
	// Another process, perhaps of a newer release, may have written the mark meanwhile.
	if marked, err := s.checkLayout(); marked || err != nil {
		return err
	}
	// A missing mark means the same version, so a full disk need not stop the command.
	_ = replaceFile(filepath.Join(s.State, layoutFile), fmt.Appendf(nil, "{\"version\": %d}\n", layoutVersion))
	return nil
}
