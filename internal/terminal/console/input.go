package console

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A pollReader reads a descriptor in a goroutine. It waits in poll and not in read, so it can be stopped without
// consuming any more input.
type pollReader struct {
	// Closing wakeWrite makes wakeRead readable, which ends the goroutine.
	wakeRead, wakeWrite *os.File
	running             sync.WaitGroup
}

// start calls ready whenever source can be read, until ready returns false or the reader is stopped.
func (r *pollReader) start(source *os.File, ready func(fd int) bool) (err error) {
	if r.wakeRead, r.wakeWrite, err = os.Pipe(); err != nil {
		return err
	}
	wake := int32(r.wakeRead.Fd())
	r.running.Go(func() {
		_ = withFD(source, func(fd int) error {
			for {
				watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: wake, Events: unix.POLLIN}}
				_, err := unix.Poll(watched, -1)
				if errors.Is(err, unix.EINTR) {
					continue
				}
				stopped := watched[1].Revents != 0
				if err != nil || stopped || !ready(fd) {
					return err
				}
			}
		})
	})
	return nil
}

// stop tells the goroutine to end, and does not wait for it. A call of ready that is under way finishes first.
func (r *pollReader) stop() {
	if r.wakeWrite != nil {
		r.wakeWrite.Close()
		go func() {
			r.running.Wait()
			r.wakeRead.Close()
		}()
	}
}

// shouldRetry reports whether a read failed only because no data was ready, or it was interrupted.
func shouldRetry(err error) bool {
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)
}

// A stdinRelay copies from a stdin that cannot be passed inside to a pipe that can.
type stdinRelay struct {
	source, read, write *os.File

	reader   pollReader
	consumed int64 // bytes that were read from source
	unsent   int   // bytes that were read from source, but not written to the pipe
}

func (in *stdinRelay) start() error {
	buf := make([]byte, 64<<10)
	return in.reader.start(in.source, func(fd int) bool {
		size, err := unix.Read(fd, buf)
		if shouldRetry(err) {
			return true
		}
		if size <= 0 {
			in.write.Close()
			return false
		}
		in.consumed += int64(size)
		written, err := in.write.Write(buf[:size])
		in.unsent = size - written
		return err == nil
	})
}

// close stops the relay. If stdin is a regular file, it seeks back over the bytes that the command did not read, so
// that `while read ...; done < file` works.
func (in *stdinRelay) close() {
	in.reader.stop()
	in.write.Close()
	defer in.read.Close()
	started := in.reader.wakeWrite != nil
	if info, err := in.source.Stat(); err != nil || !info.Mode().IsRegular() || !started {
		return
	}
	in.reader.running.Wait()
	unread, _ := io.Copy(io.Discard, in.read)
	if at, err := in.source.Seek(0, io.SeekCurrent); err == nil {
		// The command can inflate unread by writing into its own pipe, so the seek never goes back past the starting
		// offset.
		_, _ = in.source.Seek(at-min(unread+int64(in.unsent), in.consumed), io.SeekStart)
	}
}
