package paddock

import (
	"cmp"
	"context"

	"github.com/paddock-sandbox/paddock/internal/sandbox/lease"
)

const defaultMaxOutput = 1 << 20

// A Sandbox is one that lasts, for any number of commands at once.
type Sandbox struct {
	box    *lease.Box
	notify func(string)
}

// Ensure joins the sandbox if it is running. Otherwise it calls confirm, unless that is nil, and starts the sandbox.
// An error from confirm starts nothing, and is returned wrapped. ctx is for this call only.
//
// A sandbox that is running takes up the Config's rules and secrets, for all its users and until it stops, and keeps what
// it has from others. If it lacks something that only a start can give, such as a share, the error is [ErrConflict].
func (c *Config) Ensure(ctx context.Context, confirm func() error) (*Sandbox, error) {
	opener, err := c.opener()
	if err != nil {
		return nil, public(err)
	}
	box, err := lease.Ensure(ctx, opener, confirm)
	if err != nil {
		return nil, public(err)
	}
	return &Sandbox{box, c.Notify}, nil
}

// Name returns what the paddock command calls the sandbox, as in `paddock log -s NAME`.
func (s *Sandbox) Name() string { return s.box.Name }

// Started reports whether this Sandbox's call of Ensure started it.
func (s *Sandbox) Started() bool { return s.box.Started }

// Fallback returns nil, unless BestEffort has done without a wall. Then it returns the reason, which is
// [ErrUnavailable], and commands and files are the user's own, with no fence at all.
func (s *Sandbox) Fallback() error { return public(s.box.Fallback) }

// Describe is like [Config.Describe], with the rules that the sandbox has now.
func (s *Sandbox) Describe(ctx context.Context) (string, error) {
	description, err := s.box.Describe(ctx)
	return description, public(err)
}

// Close kills the commands of this Sandbox that are under way, and stops what Ensure started. It ends nobody else's
// work: a sandbox stops when its last user has left, and one that `paddock up` started stays up.
// The end of the program does the same. Calling Close again does nothing.
func (s *Sandbox) Close() error { return public(s.box.Close()) }

// A Result is what became of a command.
type Result struct {
	// Status is the exit status as a shell gives it, so 128+N after signal N.
	Status int
	// Stdout and Stderr hold the start of each output that the Job had no writer for. Truncated says that there was more.
	Stdout, Stderr []byte
	Truncated      bool
	// Notes has lines for the user or the model: the connections that were refused, and the files that were moved to
	// quarantine, since the last command ended. Of commands that overlap, the first to end gets them.
	Notes string
}

// Exec runs a job, and returns when it has exited and its output has been written. A status other than 0 is no error.
// What it leaves in the background runs on until the sandbox stops, and that output is dropped.
//
// When the Timeout passes or ctx ends, the command is killed with all that it started, daemons too. The error is then
// [ErrTimeout] or that of ctx, and the Result has the output so far. A Read of Stdin that blocks is not waited for.
func (s *Sandbox) Exec(ctx context.Context, job Job) (Result, error) {
	inner, err := job.inner()
	if err != nil {
		return Result{}, public(err)
	}
	limit := cmp.Or(job.MaxOutput, defaultMaxOutput)
	stdout, stderr := &lease.Capped{Max: limit}, &lease.Capped{Max: limit}
	c := lease.Command{Job: inner, Timeout: job.Timeout, Stdin: job.Stdin, Stdout: job.Stdout, Stderr: job.Stderr}
	if c.Stdout == nil {
		c.Stdout = stdout
	}
	if c.Stderr == nil {
		c.Stderr = stderr
	}
	status, notes, err := s.box.Exec(ctx, c)
	return Result{status, stdout.Kept, stderr.Kept, stdout.Over || stderr.Over, notes}, public(err)
}
