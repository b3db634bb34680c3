package protocol

import "golang.org/x/sys/unix"

// bytesInPipe returns the number of unread bytes in a pipe.
func bytesInPipe(fd int) (int, error) {
	n, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	return int(n), err
}

// peek reads from a pipe without removing the bytes from it.
func peek(fd int, into []byte) (int, error) {
	var copied [2]int
	if err := unix.Pipe2(copied[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	defer unix.Close(copied[0])
	defer unix.Close(copied[1])
	if n, err := unix.Tee(fd, copied[1], len(into), unix.SPLICE_F_NONBLOCK); n <= 0 {
		return 0, err
	}
	return unix.Read(copied[0], into)
}

func resizePipe(fd, size int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size)
	return err
}
