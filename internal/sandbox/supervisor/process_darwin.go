package supervisor

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func shortName(dir *os.File) (short string, release func(), err error) { return shortLink(dir.Name()) }

// keepDescriptors keeps those that this process inherited from its children.
func keepDescriptors() {
	open, _ := host.Descriptors()
	for _, fd := range open {
		if fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
}

// birth returns what tells a process from any other that had or will have its id, or "" if it has ended.
func birth(pid int) string {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Proc.P_starttime.Nano())
}

func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return -1, err
	}
	return int(peer.Uid), nil
}
