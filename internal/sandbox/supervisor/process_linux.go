package supervisor

import (
	"bytes"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func shortName(dir *os.File) (short string, release func(), err error) {
	return "/proc/self/fd/" + strconv.Itoa(int(dir.Fd())), func() {}, nil
}

// keepDescriptors keeps those that this process inherited from its children. A kernel without the call can build no sandbox.
func keepDescriptors() { _ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }

// birth returns what tells a process from any other that had or will have its id, or "" if it has ended.
func birth(pid int) string {
	const stateField, startField = 0, 19 // counted from after the command's name
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField || string(fields[stateField]) == "Z" {
		return ""
	}
	return string(bytes.TrimSpace(boot)) + "/" + string(fields[startField])
}

func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return -1, err
	}
	return int(peer.Uid), nil
}
