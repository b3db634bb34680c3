// Package console connects the user's streams, terminal and signals to a command in a sandbox.
//
// The only host descriptors that enter a sandbox are anonymous pipes. A file could be reopened through /proc with more
// rights than it was passed with, a socket could be connected again on the host's network, and a terminal could be read
// from later. So the data of those is copied, to a pipe or to the sandbox's own pty.
//
// Start reading at [Open], and then at run.go. On a terminal, output goes through display.go and input through keyboard.go.
package console

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// Streams are stdin, stdout and stderr.
type Streams [3]*os.File

// Console is the user's side of one command.
type Console struct {
	// Detachable lets the detach key or a hangup disconnect the console, and leave the command running.
	Detachable bool
	// Controls, if set, gives a command that has the terminal to itself the menu, notices and the pasting of images.
	Controls *Controls

	stdio [3]protocol.Stream
	// pipes holds the descriptor to pass inside for each stream that is a pipe.
	pipes []*os.File
	// guestEnds holds the write ends of the output pipes that Open made. They are closed here once the command has
	// them.
	guestEnds []*os.File
	// relayed holds two files for each output that is copied: the read end of its pipe, and then the destination.
	relayed  []*os.File
	terminal *terminal
	display  *display
	opened   time.Time
	signals  chan os.Signal

	input      *stdinRelay
	copying    sync.WaitGroup
	copyErrors [3]error
}

// Open prepares the streams for a command. Nothing is read, and no terminal is changed, until the command runs.
func Open(streams Streams) (*Console, error) {
	c := &Console{opened: time.Now()}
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
			c.stdio[i] = protocol.Pipe
			c.pipes = append(c.pipes, file)
		case i == 2 && os.SameFile(info, infos[1]):
			// With `> log 2>&1`, both streams share one pipe, which keeps their output in order.
			c.stdio[i] = protocol.Pipe
			c.pipes = append(c.pipes, c.pipes[len(c.pipes)-1])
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

// relay makes a pipe for stream i, whose file cannot be passed inside, and arranges to copy between the two.
func (c *Console) relay(i int, file *os.File) error {
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	c.stdio[i] = protocol.Pipe
	if i == 0 {
		read.Fd() // Fd puts the pipe in blocking mode, which programs expect.
		c.pipes = append(c.pipes, read)
		c.input = &stdinRelay{source: file, read: read, write: write}
		return nil
	}
	write.Fd() // This end must be blocking too.
	c.pipes = append(c.pipes, write)
	c.guestEnds = append(c.guestEnds, write)
	c.relayed = append(c.relayed, read, file)
	c.copying.Go(func() {
		// If the destination fails, closing the pipe passes that on to the command.
		defer read.Close()
		if _, err := io.Copy(rawWriter{file}, Tail(read)); err != nil && !errors.Is(err, syscall.EPIPE) {
			c.copyErrors[i] = fmt.Errorf("writing the command's output: %w", err)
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

// HasTerminal reports whether one of the streams is a terminal.
func (c *Console) HasTerminal() bool { return c.terminal != nil }

// RelayedOutputs returns pairs of an output pipe and its destination, so that another process can keep copying after Close.
func (c *Console) RelayedOutputs() []*os.File { return c.relayed }

func (c *Console) closeGuestEnds() {
	for _, file := range c.guestEnds {
		file.Close()
	}
	c.guestEnds = nil
}

// Close waits until all that the command has written is delivered.
func (c *Console) Close() error {
	c.releaseSignals()
	c.closeGuestEnds()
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
	return errors.Join(c.copyErrors[:]...)
}
