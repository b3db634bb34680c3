// Package console connects the user's streams, terminal and signals to a command in a sandbox.
//
// Nothing of the host's goes in but anonymous pipes. A file could be reopened through /proc with more
// rights than it was given with, a socket could be connected anew on the host's network, and a terminal
// could be read from later. So the bytes of those are copied, to a pipe or to the sandbox's own pty.
package console

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// Streams are stdin, stdout and stderr.
type Streams [3]*os.File

// Console is the user's side of one command.
type Console struct {
	// Detachable lets the detach key or a hangup end Attend, with the command still running.
	Detachable bool

	stdio [3]protocol.Stream
	pipes []*os.File
	// made lists the ends of our own pipes that go inside.
	made []*os.File
	// relayed has, for each output that is copied, our end of the pipe and then the destination.
	relayed  []*os.File
	terminal *terminal
	signals  chan os.Signal

	input   *input
	copying sync.WaitGroup
	failed  [3]error
}

// Open prepares the streams. It reads nothing and changes no terminal until Attend.
func Open(streams Streams) (*Console, error) {
	c := new(Console)
	var infos [3]fs.FileInfo
	null, _ := os.Stat(os.DevNull)
	for i, file := range streams {
		info, err := file.Stat()
		if err != nil {
			c.Close()
			return nil, err
		}
		infos[i] = info
		switch {
		case os.SameFile(info, null):
		case isTerminal(file):
			c.stdio[i] = protocol.TTY
		case isAnonymousPipe(file):
			c.stdio[i], c.pipes = protocol.Pipe, append(c.pipes, file)
		case i == 2 && os.SameFile(info, infos[1]):
			// One pipe keeps the order of `> log 2>&1`.
			c.stdio[i], c.pipes = protocol.Pipe, append(c.pipes, c.pipes[len(c.pipes)-1])
		default:
			if err := c.relay(i, file); err != nil {
				c.Close()
				return nil, err
			}
		}
	}
	var err error
	if c.terminal, err = findTerminal(streams, c.stdio, infos); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Console) relay(i int, file *os.File) error {
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	c.stdio[i] = protocol.Pipe
	if i == 0 {
		read.Fd() // makes it blocking, as programs expect
		c.pipes, c.input = append(c.pipes, read), &input{source: file, read: read, write: write}
		return nil
	}
	write.Fd()
	c.pipes, c.made = append(c.pipes, write), append(c.made, write)
	c.relayed = append(c.relayed, read, file)
	c.copying.Go(func() {
		// If the destination fails, closing the pipe passes that on to the command.
		defer read.Close()
		if _, err := io.Copy(descriptor{file}, Tail(read)); err != nil && !errors.Is(err, syscall.EPIPE) {
			c.failed[i] = fmt.Errorf("writing the command's output: %w", err)
		}
	})
	return nil
}

// Describe fills in a command's streams and terminal, and returns the pipes to start it with.
func (c *Console) Describe(cmd *protocol.Command) []*os.File {
	cmd.Stdio = c.stdio
	if c.terminal != nil {
		cmd.Terminal = c.terminal.describe()
	}
	return c.pipes
}

// Leftovers returns pairs of a pipe and its destination, for whoever is to copy on after Close.
func (c *Console) Leftovers() []*os.File { return c.relayed }

func (c *Console) release() {
	for _, file := range c.made {
		file.Close()
	}
	c.made = nil
}

// Close waits until all that the command has written is delivered.
func (c *Console) Close() error {
	c.releaseSignals()
	c.release()
	if c.input != nil {
		c.input.close()
	}
	if c.terminal != nil {
		c.terminal.close()
	}
	for i := 0; i < len(c.relayed); i += 2 {
		EndTail(c.relayed[i])
	}
	c.copying.Wait()
	return errors.Join(c.failed[:]...)
}

// control calls f with the file's descriptor. Unlike Fd, it leaves O_NONBLOCK as it is.
func control(file *os.File, f func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Control(func(fd uintptr) { result = f(int(fd)) })
	return errors.Join(err, result)
}

func isTerminal(file *os.File) (yes bool) {
	_ = control(file, func(fd int) error { yes = term.IsTerminal(fd); return nil })
	return yes
}

// descriptor writes to a file without package os, which ends the process when stdout's reader is gone.
type descriptor struct{ file *os.File }

func (d descriptor) Write(data []byte) (written int, err error) {
	err = control(d.file, func(fd int) error {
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
