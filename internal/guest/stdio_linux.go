package guest

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// linkPipeSize is the buffer size requested when the link is a pair of pipes. It is the largest that needs no
// privilege.
const linkPipeSize = 1 << 20

// stdio joins two files into one stream.
type stdio struct{ in, out *os.File }

func (s stdio) Read(into []byte) (int, error)  { return s.in.Read(into) }
func (s stdio) Write(data []byte) (int, error) { return s.out.Write(data) }
func (s stdio) Close() error                   { return errors.Join(s.in.Close(), s.out.Close()) }

// detachStdio returns standard input and output as one stream, on new descriptors. From then on, anything else that
// this process prints goes to standard error, and anything else that reads standard input sees end of file.
func detachStdio() (io.ReadWriteCloser, error) {
	// A pipe whose writing end is closed reads as empty. It becomes the new standard input.
	var empty [2]int
	if err := unix.Pipe2(empty[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	defer unix.Close(empty[0])
	unix.Close(empty[1])
	var files [2]*os.File
	// The index is the descriptor: 0 for standard input, and 1 for standard output.
	for std, replacement := range []int{empty[0], unix.Stderr} {
		fd, err := unix.FcntlInt(uintptr(std), unix.F_DUPFD_CLOEXEC, streamFD)
		if err == nil {
			err = errors.Join(unix.Dup3(replacement, std, 0), unix.SetNonblock(fd, true))
		}
		if err != nil {
			return nil, fmt.Errorf("taking the standard streams for the link: %w", err)
		}
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, linkPipeSize) // The descriptor may not be a pipe.
		files[std] = os.NewFile(uintptr(fd), "link")
	}
	return stdio{files[0], files[1]}, nil
}
