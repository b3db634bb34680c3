package supervisor

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// shortDirPath returns a path to dir that is short enough for a socket address, and a function that releases the path.
func shortDirPath(dir *os.File) (short string, release func(), err error) {
	return shortLink(dir.Name())
}

// closeInheritedOnExec keeps the descriptors that this process has inherited from being passed on to its children.
func closeInheritedOnExec() {
	open, _ := host.Descriptors()
	for _, fd := range open {
		if fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
}

// processStartID returns a string that distinguishes a process from every other that had or will have the same pid. It
// returns "" if the process has exited.
func processStartID(pid int) string {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Proc.P_starttime.Nano())
}

// peerUID returns the user at the other end of a Unix socket.
func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return -1, err
	}
	return int(peer.Uid), nil
}
