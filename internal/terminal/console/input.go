package console

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A reader reads a descriptor in a goroutine that can be ended without losing what it has not read.
type reader struct {
	wake, waker *os.File
	running     sync.WaitGroup
}

// start calls ready whenever source can be read, until ready returns false or the reader is stopped.
func (r *reader) start(source *os.File, ready func(fd int) bool) (err error) {
	if r.wake, r.waker, err = os.Pipe(); err != nil {
		return err
	}
	wake := int32(r.wake.Fd())
	r.running.Go(func() {
		_ = control(source, func(fd int) error {
			for {
				watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: wake, Events: unix.POLLIN}}
				if _, err := unix.Poll(watched, -1); errors.Is(err, unix.EINTR) {
					continue
				} else if err != nil || watched[1].Revents != 0 || !ready(fd) {
					return err
				}
			}
		})
	})
	return nil
}

// stop returns at once. The goroutine ends when ready next returns.
func (r *reader) stop() {
	if r.waker != nil {
		r.waker.Close()
		go func() {
			r.running.Wait()
			r.wake.Close()
		}()
	}
}

// again reports whether a read found nothing after all.
func again(err error) bool {
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)
}

// input copies a stdin that cannot go inside to a pipe that can.
type input struct {
	source, read, write *os.File

	reader reader
	taken  int64 // read from source
	unsent int   // read from source, but not written
}

func (in *input) start() error {
	buf := make([]byte, 64<<10)
	return in.reader.start(in.source, func(fd int) bool {
		size, err := unix.Read(fd, buf)
		if again(err) {
			return true
		} else if size <= 0 {
			in.write.Close()
			return false
		}
		in.taken += int64(size)
		written, err := in.write.Write(buf[:size])
		in.unsent = size - written
		return err == nil
	})
}

// close gives a file back what the command did not read, so that `while read ...; done < file` works.
func (in *input) close() {
	in.reader.stop()
	in.write.Close()
	defer in.read.Close()
	if info, err := in.source.Stat(); err != nil || !info.Mode().IsRegular() || in.reader.waker == nil {
		return
	}
	in.reader.running.Wait()
	unread, _ := io.Copy(io.Discard, in.read)
	if at, err := in.source.Seek(0, io.SeekCurrent); err == nil {
		// The command can write into its own pipe, which must not move the file to before where it was.
		_, _ = in.source.Seek(at-min(unread+int64(in.unsent), in.taken), io.SeekStart)
	}
}
