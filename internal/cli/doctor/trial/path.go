package trial

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// User returns this process's Host, with no part of the current workspace on its PATH.
// Trying a wall runs the user's ssh or kubectl, and an earlier sandbox may have written a program of that name there.
func User() (host.Host, error) {
	h, err := host.Current()
	if err != nil {
		return h, err
	}
	if here, err := workspace.Find(h, "."); err == nil {
		guarded := host.Host{Untrusted: append([]string{here.Root}, here.GitDirs...)}
		dirs := slices.DeleteFunc(filepath.SplitList(h.Getenv("PATH")), func(dir string) bool {
			_, _, err := guarded.Resolve(dir)
			return errors.Is(err, host.ErrUntrusted)
		})
		h.Environ = append(h.Environ, "PATH="+strings.Join(dirs, string(filepath.ListSeparator)))
	}
	return h, nil
}
