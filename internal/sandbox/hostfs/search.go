package hostfs

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxConfigFiles limits the search for root's secrets. A desktop system has about 4,000 such files.
const maxConfigFiles = 100_000

// privateFiles returns the real paths of the system's config files and directories that are not world-readable. They
// must be hidden when the user is root, who has no capabilities inside but still owns them. The result cannot be
// cached, because a chmod does not change the time of the directory.
func privateFiles(h host.Host, root string) (private []string, err error) {
	var queue []string
	for _, dir := range expandAll(root, "etc usr/local/etc") {
		if resolved, _, err := h.Resolve(dir); err == nil {
			queue = append(queue, resolved)
		}
	}
	for seen := 0; len(queue) > 0; queue = queue[1:] {
		entries, complete := listDir(queue[0])
		seen += len(entries)
		if seen > maxConfigFiles || len(entries) > 0 && !complete {
			err := fmt.Errorf("cannot check %s for root's secrets: it holds too many files", queue[0])
			return nil, msg.WithHint(err, "run paddock as an ordinary user")
		}
		for _, entry := range entries {
			path := queue[0] + "/" + entry.Name()
			if entry.Type() == fs.ModeSymlink || !h.Trusts(path) || path == h.RealHome {
				continue
			}
			switch info, err := os.Lstat(path); {
			case err != nil:
			case info.Mode()&0o004 == 0, info.IsDir() && info.Mode()&0o001 == 0:
				private = append(private, path)
			case info.IsDir():
				queue = append(queue, path)
			}
		}
		if !complete && len(entries) == 0 {
			// The directory cannot be listed, so it is hidden as a whole.
			private = append(private, queue[0])
		}
	}
	return private, nil
}

// boundSockets returns the real paths of the Unix sockets on which the host's servers listen. They must be hidden,
// because some lie in visible directories such as /opt.
func boundSockets(h host.Host) (sockets []string, err error) {
	file, err := os.Open("/proc/net/unix")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("list the host's sockets: %w", err)
	}
	defer file.Close()
	seen := map[string]bool{}
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		_, name, ok := strings.Cut(lines.Text(), " /")
		// Most sockets are in /run, which is private inside. Removable disks below /run/media can still be visible.
		inPrivateRun := strings.HasPrefix(name, "run/") && !strings.HasPrefix(name, "run/media/")
		if !ok || seen[name] || inPrivateRun {
			continue
		}
		seen[name] = true
		if resolved, _, err := h.Resolve("/" + name); err == nil {
			if info, err := os.Lstat(resolved); err == nil && info.Mode().Type() == fs.ModeSocket {
				sockets = append(sockets, resolved)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("list the host's sockets: %w", err)
	}
	return sockets, nil
}
