package lease

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/files"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// stdinTimeout is how long Exec waits for a pending Read of Stdin after the command has ended. Such a Read cannot be
// interrupted.
const stdinTimeout = 100 * time.Millisecond

// A Command is a job with its streams.
type Command struct {
	supervisor.Job
	// Timeout limits the command's running time, unless it is zero.
	Timeout time.Duration
	// Stdin may be nil. If Stdout and Stderr are the same writer, the output keeps the order in which the command wrote
	// it.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

func errClosed() error {
	return fmt.Errorf("the sandbox %w for this program, which has closed it", supervisor.ErrNotRunning)
}

// Exec runs a command, and returns its exit status and escaped lines for the user once all its output has been written.
// If the timeout expires, ctx ends or the Box is closed, Exec kills the command and everything that it started, and
// returns that cause as the error.
func (b *Box) Exec(ctx context.Context, command Command) (status int, notes string, err error) {
	if b.closing.Err() != nil {
		return 0, "", errClosed()
	}
	if ctx.Err() != nil {
		return 0, "", ctx.Err()
	}
	running, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	stopWatching := context.AfterFunc(b.closing, func() { kill(errClosed()) })
	defer stopWatching()
	if command.Timeout > 0 {
		timer := time.AfterFunc(command.Timeout, func() { kill(fmt.Errorf("%w after %v", sandbox.ErrTimeout, command.Timeout)) })
		defer timer.Stop()
	}
	var attached streams
	var lines []string
	if err = attached.open(&command); err != nil {
		protocol.CloseFiles(attached.commandEnds)
	} else {
		status, lines, err = b.Run(running, command.Job, attached.commandEnds)
	}
	if b.closing.Err() != nil {
		kill(errClosed())
	}
	err = cmp.Or(ctx.Err(), context.Cause(running), err)
	return status, joinNotes(lines), cmp.Or(err, attached.close(b.runner))
}

// streams copies between a command's pipes and the program's readers and writers. Only these pipes enter the sandbox,
// and never a file of the program's own.
type streams struct {
	// commandEnds are the ends of the pipes that the command gets.
	commandEnds []*os.File

	// input is our end of the command's stdin, or nil. copied receives the result of copying to it.
	input  *os.File
	copied chan error

	outputs []*output
	copying sync.WaitGroup
}

// An output is our end of the command's stdout or stderr, with the error from copying it.
type output struct {
	pipe *os.File
	err  error
}

// open creates the pipes for command, sets command.Stdio, and starts copying.
func (s *streams) open(command *Command) error {
	command.Stdio = [3]protocol.Stream{protocol.Null, protocol.Pipe, protocol.Pipe}
	if command.Stdin != nil {
		if err := s.openInput(command.Stdin); err != nil {
			return err
		}
		command.Stdio[0] = protocol.Pipe
	}
	if err := s.openOutput(command.Stdout); err != nil {
		return err
	}
	// Comparing two interfaces panics if their values are not comparable.
	sameWriter := reflect.ValueOf(command.Stderr).Comparable() && command.Stderr == command.Stdout
	if sameWriter {
		// Sharing one pipe keeps the order of the output.
		s.commandEnds = append(s.commandEnds, s.commandEnds[len(s.commandEnds)-1])
		return nil
	}
	return s.openOutput(command.Stderr)
}

// openInput creates a pipe, and starts copying from the reader into it.
func (s *streams) openInput(from io.Reader) error {
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	// Calling Fd puts the command's end in blocking mode, which programs expect.
	read.Fd()
	s.commandEnds = append(s.commandEnds, read)
	s.input = write
	s.copied = make(chan error, 1)
	go func() {
		defer write.Close()
		_, err := io.Copy(struct{ io.Writer }{write}, struct{ io.Reader }{from})
		// A command need not read its input, so only a failure of the reader counts.
		if errors.Is(err, unix.EPIPE) || errors.Is(err, os.ErrClosed) {
			err = nil
		}
		s.copied <- err
	}()
	return nil
}

// openOutput creates a pipe, and starts copying from it to the writer.
func (s *streams) openOutput(to io.Writer) error {
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	// Calling Fd puts the command's end in blocking mode, which programs expect.
	write.Fd()
	o := &output{pipe: read}
	s.commandEnds = append(s.commandEnds, write)
	s.outputs = append(s.outputs, o)
	s.copying.Go(func() {
		_, o.err = io.Copy(console.Filtered(to), console.Tail(read))
		if o.err != nil {
			// Closing the pipe makes the command's next write fail too.
			read.Close()
		}
	})
	return nil
}

// close delivers the output that the command has written, and closes the pipes. It does not wait for end of file,
// because the command's background processes may keep a pipe open forever. Such a pipe is handed to r to drain.
func (s *streams) close(r runner) (err error) {
	for _, o := range s.outputs {
		console.EndTail(o.pipe)
	}
	s.copying.Wait()
	for _, o := range s.outputs {
		if o.err != nil {
			err = fmt.Errorf("writing the command's output: %w", o.err)
		} else if hasWriters(o.pipe) {
			r.Drain(o.pipe)
		} else {
			o.pipe.Close()
		}
	}
	if s.input == nil {
		return err
	}
	s.input.Close()
	select {
	case failed := <-s.copied:
		if failed != nil {
			return fmt.Errorf("reading the command's input: %w", failed)
		}
	case <-time.After(stdinTimeout):
	}
	return err
}

// hasWriters reports whether any process may still write to a non-blocking pipe. It can consume one byte.
func hasWriters(pipe *os.File) (has bool) {
	_ = pipe.SetReadDeadline(time.Time{})
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			size, err := unix.Read(int(fd), make([]byte, 1))
			has = size != 0 || err != nil
		})
	}
	return has
}

// A CappedBuffer is a writer that keeps the first Max bytes. It accepts and discards the rest, and records that it has done
// so.
type CappedBuffer struct {
	Max       int
	Data      []byte
	Truncated bool
}

func (c *CappedBuffer) Write(data []byte) (int, error) {
	room := min(len(data), c.Max-len(c.Data))
	c.Data = append(c.Data, data[:room]...)
	c.Truncated = c.Truncated || room < len(data)
	return len(data), nil
}

// Files returns a client for the sandbox's files, as a command sees them. Each operation runs paddock's own binary
// inside. The guards' messages about a change go to notify, which may be nil.
func (b *Box) Files(notify func(string)) files.Client {
	const maxStderr = 512
	return func(ctx context.Context, call files.Call) ([]byte, error) {
		stdout, stderr := &CappedBuffer{Max: call.MaxReply}, &CappedBuffer{Max: maxStderr}
		c := Command{Job: supervisor.Job{Argv: append([]string{b.self}, call.Args...), Passive: !call.Changes}, Stdout: stdout, Stderr: stderr}
		if call.Stdin != nil {
			c.Stdin = bytes.NewReader(call.Stdin)
		}
		status, notes, err := b.Exec(ctx, c)
		if notes != "" && notify != nil {
			notify(notes)
		}
		firstLine, _, _ := strings.Cut(string(stderr.Data), "\n")
		switch {
		case err != nil:
			return nil, err
		case status != 0:
			return nil, fmt.Errorf("status %d inside the sandbox: %s", status, msg.Escape(firstLine))
		case stdout.Truncated:
			return nil, errors.New("the reply from inside the sandbox is too long")
		}
		return stdout.Data, nil
	}
}
