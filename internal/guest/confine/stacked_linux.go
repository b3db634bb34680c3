package confine

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// fitToMounts returns those of the handled rights that Landlock can check in a tree whose /proc/self/mounts is table.
//
// Some file systems open a second file, in the one that they are stacked on, as the caller. That file lies outside the tree,
// so no rule reaches it. The only cure is not to check the right, and that is done only for one that is granted everywhere
// in the tree. Commands have no way to name a file outside it, so they gain nothing.
func fitToMounts(handled, everywhere uint64, table string) (uint64, error) {
	for line := range strings.Lines(table) {
		fields := strings.Split(line, " ")
		if len(fields) < 4 {
			continue
		}
		target, fsType, writable := fields[1], fields[2], strings.HasPrefix(fields[3], "rw")
		switch fsType {
		case "ecryptfs": // A kernel thread opens its other files.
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
