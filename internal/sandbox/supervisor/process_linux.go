package supervisor

import (
	"bytes"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// shortDirPath returns a path to dir that is short enough for a socket address. The path is valid while dir is open.
func shortDirPath(dir *os.File) (short string, release func(), err error) {
	return "/proc/self/fd/" + strconv.Itoa(int(dir.Fd())), func() {}, nil
}

// closeInheritedOnExec keeps the descriptors that this process has inherited from being passed on to its children. The
// error is ignored, because a kernel without close_range cannot run a sandbox anyway.
func closeInheritedOnExec() { _ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }

// processStartID returns a string that distinguishes a process from every other that had or will have the same pid. It
// returns "" if the process has exited.
func processStartID(pid int) string {
	// These index the fields of /proc/PID/stat that follow the command's name.
	const stateField, startField = 0, 19
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField || string(fields[stateField]) == "Z" {
		return ""
	}
	return string(bytes.TrimSpace(boot)) + "/" + string(fields[startField])
}

// peerUID returns the user at the other end of a Unix socket.
func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return -1, err
	}
	return int(peer.Uid), nil
}
