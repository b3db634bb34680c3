package paddock

import (
	"cmp"
	"context"

	"github.com/paddock-sandbox/paddock/internal/sandbox/lease"
)

const defaultMaxOutput = 1 << 20

// A Sandbox is a handle on a long-running sandbox, which can run any number of commands at once.
type Sandbox struct {
	box    *lease.Box
	notify func(string)
}

// Ensure joins the sandbox if it is running. Otherwise it calls confirm, unless that is nil, and starts the sandbox. If
// confirm returns an error, nothing starts and Ensure returns that error, wrapped. ctx applies only to this call.
//
// A running sandbox adds the Config's rules and secrets to those that it has. They apply to all its users, until it
// stops. If it lacks something that can be set only at the start, such as a share, the error is [ErrConflict].
func (c *Config) Ensure(ctx context.Context, confirm func() error) (*Sandbox, error) {
	opener, err := c.newOpener()
	if err != nil {
		return nil, publicError(err)
	}
	box, err := lease.Ensure(ctx, opener, confirm)
	if err != nil {
		return nil, publicError(err)
	}
	return &Sandbox{box, c.Notify}, nil
}

// Name returns what the paddock command calls the sandbox, as in `paddock log -s NAME`.
func (s *Sandbox) Name() string { return s.box.Name }

// Started reports whether the call of Ensure that returned s started the sandbox, as opposed to joining it.
func (s *Sandbox) Started() bool { return s.box.Started }

// Fallback returns nil, unless BestEffort has fallen back to running with no wall. Then it returns the reason, which is
// [ErrUnavailable], and commands and file operations run as the user, with no isolation at all.
func (s *Sandbox) Fallback() error { return publicError(s.box.Fallback) }

// Describe is like [Config.Describe], with the rules that the sandbox has now.
func (s *Sandbox) Describe(ctx context.Context) (string, error) {
	description, err := s.box.Describe(ctx)
	return description, publicError(err)
}

// Close kills the commands that are running through s, and stops what Ensure started. It ends nobody else's work: a
// sandbox stops when its last user has left, and one that `paddock up` started stays up. Exiting the program has the
// same effect. Calling Close again does nothing.
func (s *Sandbox) Close() error { return publicError(s.box.Close()) }

// A Result is the outcome of a command.
type Result struct {
	// Status is the exit status as a shell gives it, so 128+N after signal N.
	Status int
	// Stdout and Stderr hold the start of each output that the Job had no writer for. Truncated says that there was more.
	Stdout, Stderr []byte
	Truncated      bool
	// Notes holds lines for the user or the model about the connections that were refused, and the files that were
	// moved to quarantine, since the last command ended. If commands overlap, the first to end gets them.
	Notes string
}

// Exec runs a job, and returns when it has exited and its output has been written. A status other than 0 is not an
// error. Processes that it leaves in the background run until the sandbox stops, and their output is dropped.
//
// When the Timeout passes or ctx is done, the command is killed with all that it started, including daemons. The error
// is then [ErrTimeout] or ctx.Err(), and the Result holds the output so far. Exec does not wait for a blocked Read of
// Stdin.
func (s *Sandbox) Exec(ctx context.Context, job Job) (Result, error) {
	converted, err := job.supervisorJob()
	if err != nil {
		return Result{}, publicError(err)
	}
	limit := cmp.Or(job.MaxOutput, defaultMaxOutput)
	stdout, stderr := &lease.CappedBuffer{Max: limit}, &lease.CappedBuffer{Max: limit}
	c := lease.Command{Job: converted, Timeout: job.Timeout, Stdin: job.Stdin, Stdout: job.Stdout, Stderr: job.Stderr}
	if c.Stdout == nil {
		c.Stdout = stdout
	}
	if c.Stderr == nil {
		c.Stderr = stderr
	}
	status, notes, err := s.box.Exec(ctx, c)
	return Result{Status: status, Stdout: stdout.Data, Stderr: stderr.Data, Truncated: stdout.Truncated || stderr.Truncated, Notes: notes}, publicError(err)
}
