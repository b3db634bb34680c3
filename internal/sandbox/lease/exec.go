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

// stdinPatience is how long a Read of stdin is waited for when the command has ended. Nothing can interrupt one.
const stdinPatience = 100 * time.Millisecond

// A Command is a job with its streams.
type Command struct {
	supervisor.Job
	// Timeout is none if it is zero.
	Timeout time.Duration
	// Stdin may be nil. If Stdout and Stderr are the same, the order of their bytes is kept.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

func errClosed() error {
	return fmt.Errorf("the sandbox %w for this program, which has closed it", supervisor.ErrNotRunning)
}

// Exec runs a command, and returns its status and escaped lines for the user, when all its output has been written.
// The end of its time, of ctx or of the Box kills it with all that it started, and is the error.
func (b *Box) Exec(ctx context.Context, c Command) (status int, notes string, err error) {
	if b.closing.Err() != nil {
		return 0, "", errClosed()
	} else if ctx.Err() != nil {
		return 0, "", ctx.Err()
	}
	running, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	defer context.AfterFunc(b.closing, func() { kill(errClosed()) })()
	if c.Timeout > 0 {
		defer time.AfterFunc(c.Timeout, func() { kill(fmt.Errorf("%w after %v", sandbox.ErrTimeout, c.Timeout)) }).Stop()
	}
	var s streams
	var lines []string
	if err = s.open(&c); err != nil {
		protocol.CloseFiles(s.theirs)
	} else {
		status, lines, err = b.Run(running, c.Job, s.theirs)
	}
	if b.closing.Err() != nil {
		kill(errClosed())
	}
	err = cmp.Or(ctx.Err(), context.Cause(running), err)
	return status, joined(lines), cmp.Or(err, s.close(b.runner))
}

// streams copies between a command's pipes and the program's readers and writers. Nothing else of the host's goes inside.
type streams struct {
	theirs []*os.File

	input  *os.File
	copied chan error

	outputs []*output
	copying sync.WaitGroup
}

type output struct {
	pipe *os.File
	err  error
}

func (s *streams) open(c *Command) error {
	c.Stdio = [3]protocol.Stream{protocol.Null, protocol.Pipe, protocol.Pipe}
	if c.Stdin != nil {
		read, write, err := os.Pipe()
		if err != nil {
			return err
		}
		read.Fd() // makes it blocking, as programs expect
		c.Stdio[0], s.theirs, s.input, s.copied = protocol.Pipe, append(s.theirs, read), write, make(chan error, 1)
		go func() {
			defer write.Close()
			// A command need not read its input, so only the reader's failure counts.
			_, err := io.Copy(struct{ io.Writer }{write}, struct{ io.Reader }{c.Stdin})
			if errors.Is(err, unix.EPIPE) || errors.Is(err, os.ErrClosed) {
				err = nil
			}
			s.copied <- err
		}()
	}
	for i, to := range []io.Writer{c.Stdout, c.Stderr} {
		if i == 1 && reflect.ValueOf(to).Comparable() && to == c.Stdout {
			s.theirs = append(s.theirs, s.theirs[len(s.theirs)-1])
			break
		}
		read, write, err := os.Pipe()
		if err != nil {
			return err
		}
		write.Fd()
		o := &output{pipe: read}
		s.theirs, s.outputs = append(s.theirs, write), append(s.outputs, o)
		s.copying.Go(func() {
			if _, o.err = io.Copy(to, console.Tail(read)); o.err != nil {
				read.Close() // which passes the failure on to the command
			}
		})
	}
	return nil
}

// close delivers what the command has written. What it left running may hold its outputs open for good.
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
	case <-time.After(stdinPatience):
	}
	return err
}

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

// A Capped keeps the first Max bytes that are written to it, and takes the rest without keeping it.
type Capped struct {
	Max  int
	Kept []byte
	Over bool
}

func (c *Capped) Write(data []byte) (int, error) {
	room := min(len(data), c.Max-len(c.Kept))
	c.Kept, c.Over = append(c.Kept, data[:room]...), c.Over || room < len(data)
	return len(data), nil
}

// Files returns the sandbox's files, as a command sees them. What the guards say of a change goes to notify.
func (b *Box) Files(notify func(string)) files.Client {
	const maxComplaint = 512
	return func(ctx context.Context, call files.Call) ([]byte, error) {
		stdout, stderr := &Capped{Max: call.MaxReply}, &Capped{Max: maxComplaint}
		c := Command{Job: supervisor.Job{Argv: append([]string{b.self}, call.Args...), Passive: !call.Changes}, Stdout: stdout, Stderr: stderr}
		if call.Stdin != nil {
			c.Stdin = bytes.NewReader(call.Stdin)
		}
		status, notes, err := b.Exec(ctx, c)
		if notes != "" && notify != nil {
			notify(notes)
		}
		switch complaint, _, _ := strings.Cut(string(stderr.Kept), "\n"); {
		case err != nil:
			return nil, err
		case status != 0:
			return nil, fmt.Errorf("status %d inside the sandbox: %s", status, msg.Escape(complaint))
		case stdout.Over:
			return nil, errors.New("the reply from inside the sandbox is too long")
		}
		return stdout.Kept, nil
	}
}
