package console

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// withFD calls f with the file's descriptor. Unlike File.Fd, it does not clear O_NONBLOCK.
func withFD(file *os.File, f func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Control(func(fd uintptr) { result = f(int(fd)) })
	return errors.Join(err, result)
}

func isTerminal(file *os.File) (yes bool) {
	_ = withFD(file, func(fd int) error { yes = term.IsTerminal(fd); return nil })
	return yes
}

// A rawWriter writes to a file with plain system calls. Package os would end the process with SIGPIPE when the reader
// of stdout is gone.
type rawWriter struct{ file *os.File }

func (d rawWriter) Write(data []byte) (written int, err error) {
	err = withFD(d.file, func(fd int) error {
		for written < len(data) {
			size, err := unix.Write(fd, data[written:])
			switch {
			case errors.Is(err, unix.EAGAIN):
				_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1)
			case errors.Is(err, unix.EINTR):
			case err != nil:
				return err
			default:
				written += size
			}
		}
		return nil
	})
	return written, err
}
