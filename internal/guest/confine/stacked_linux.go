package confine

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// adjustForStackedMounts returns the subset of the handled rights that Landlock can enforce, given table, the content
// of /proc/self/mounts. everywhere holds the rights that are granted on the whole tree.
//
// A stacked file system opens a second file in the file system below it, with the caller's credentials. That file is
// outside the sandbox's tree, so no rule can allow it. The only remedy is not to check the right at all, and that is
// done only for rights in everywhere. Commands cannot name a file outside the tree, so they gain nothing from this.
func adjustForStackedMounts(handled, everywhere uint64, table string) (uint64, error) {
	for line := range strings.Lines(table) {
		fields := strings.Split(line, " ")
		if len(fields) < 4 {
			continue
		}
		target, fsType, writable := fields[1], fields[2], strings.HasPrefix(fields[3], "rw")
		switch fsType {
		case "ecryptfs": // A kernel thread opens the lower files, so only directories are affected.
			handled &^= everywhere & unix.LANDLOCK_ACCESS_FS_READ_DIR
		case "fakeowner": // This is how Docker Desktop shares the host's files.
			handled &^= everywhere & (accessRead | unix.LANDLOCK_ACCESS_FS_WRITE_FILE)
			if writable && handled&unix.LANDLOCK_ACCESS_FS_WRITE_FILE != 0 {
				return 0, msg.WithHint(fmt.Errorf("%s is shared by Docker Desktop, where Landlock would refuse every write", target),
					"keep writable shares and PADDOCK_HOME on a volume, or run on an image with --image")
			}
		}
	}
	return handled, nil
}
