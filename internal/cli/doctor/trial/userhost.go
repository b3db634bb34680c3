package trial

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// UserHost returns this process's Host, with every directory in the current workspace removed from its PATH. Testing a
// wall runs the user's ssh or kubectl, and an earlier sandbox may have put a program of that name in the workspace.
func UserHost() (host.Host, error) {
	h, err := host.Current()
	if err != nil {
		return h, err
	}
	if ws, err := workspace.Find(h, "."); err == nil {
		guarded := host.Host{Untrusted: append([]string{ws.Root}, ws.GitDirs...)}
		dirs := slices.DeleteFunc(filepath.SplitList(h.Getenv("PATH")), func(dir string) bool {
			_, _, err := guarded.Resolve(dir)
			return errors.Is(err, host.ErrUntrusted)
		})
		h.Environ = append(h.Environ, "PATH="+strings.Join(dirs, string(filepath.ListSeparator)))
	}
	return h, nil
}
