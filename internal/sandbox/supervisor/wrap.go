package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

const (
	// wrapperName is the argv[0] under which the binary acts as a wrapper: a child process that does for a program what
	// `paddock run` does for a user.
	wrapperName = "paddock-run"
	wrapperFD   = 3
	// cleanupTimeout is how long a wrapper has to clean up after its command has been killed.
	cleanupTimeout = time.Minute
)

// A Wrap describes one command that a program runs, through a wrapper, in an instance of its own.
type Wrap struct {
	// Opener is sent to the wrapper without its function fields. Its Notify and Approve are called in the program, and
	// never after the wrapper has exited. If Notify is nil, the lines go to the command's stderr.
	Opener Opener
	Job    Job
	// Unwalled runs the command without a wall. The program must already have been told that there is none.
	Unwalled bool
	// Failed, if set, receives the wrapper's own error, which otherwise goes to Notify.
	Failed func(error)
	// Notifies and Approves tell the wrapper which functions the Opener has. Command sets them.
	Notifies, Approves bool
}

// Resolve returns the options for the command, and notices for the user.
func (w Wrap) Resolve() (opts sandbox.Options, notes []string, err error) {
	w.Opener.Use.Args = w.Job.Argv
	if opts, err = w.Opener.Fresh(func(notices ...string) { notes = notices }); err != nil {
		return opts, nil, err
	}
	if w.Unwalled {
		opts.Spec.Level = spec.None
		opts.Warned = true
	}
	opts, err = w.Job.apply(opts)
	return opts, notes, err
}

// Command returns a Cmd that runs this same binary as the wrapper. w contains secrets, so it is sent over a socket and
// not in the arguments or the environment. When that socket closes, the wrapper kills its command.
func (w Wrap) Command(ctx context.Context) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program's own binary: %w", err)
	}
	ours, theirs, err := host.SocketPair()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Args = append([]string{wrapperName}, w.Job.Argv...)
	cmd.Env = []string{}
	cmd.Dir = "/"
	cmd.ExtraFiles = []*os.File{wrapperFD - 3: theirs}
	cmd.WaitDelay = cleanupTimeout
	cmd.Cancel = func() error {
		_ = ours.CloseWrite()
		return nil
	}
	// If the caller never starts the Cmd, only the garbage collector can notice that and close the wrapper's end.
	runtime.AddCleanup(cmd, func(theirs *os.File) { theirs.Close() }, theirs)
	w.Approves, w.Notifies = w.Opener.Approve != nil, w.Opener.Notify != nil
	go func() {
		defer ours.Close()
		peer := newConn(ours)
		// The wrapper's first message is the only sign that it was started, so the wait for that message ends with ctx.
		stopWatching := context.AfterFunc(ctx, func() { ours.Close() })
		_, err := receive[message](peer)
		if !stopWatching() || err != nil {
			return
		}
		// The fork has finished by now, but the race detector learns that only through this lock.
		syscall.ForkLock.RLock()
		theirs.Close()
		syscall.ForkLock.RUnlock()
		if send(peer, w) == nil {
			w.serve(peer)
		}
	}()
	return cmd, nil
}

// serve runs in the program. It passes the wrapper's messages to the Opener's callbacks, until the wrapper is done.
func (w Wrap) serve(c *conn) {
	asked := newApproverRunner(c, w.Opener.Approve)
	defer asked.close()
	for {
		received, err := receive[message](c)
		switch {
		case err != nil:
			return
		case received.Asking:
			asked.update(received.Questions)
		case received.Failure != nil && w.Failed != nil:
			w.Failed(received.Failure.err())
		case w.Opener.Notify != nil:
			for _, note := range received.Notes {
				w.Opener.Notify(note)
			}
		}
		if received.Done {
			return
		}
	}
}

// wrapperMain is the main function of a wrapper, and returns its exit status.
func wrapperMain() int {
	closeInheritedOnExec()
	file := os.NewFile(wrapperFD, "descriptor 3")
	socket, err := unixConn(file)
	file.Close()
	if err != nil {
		fmt.Fprintln(os.Stderr, "paddock: the Cmd's ExtraFiles were changed:", err)
		return sandbox.StatusOf(err)
	}
	peer := newConn(socket)
	// If this send fails, so does the receive that follows.
	_ = send(peer, message{})
	wrap, err := receive[Wrap](peer)
	if err != nil {
		return sandbox.StatusOf(err)
	}
	notify := func(lines string) {
		if lines == "" {
			return
		}
		if wrap.Notifies {
			if err := send(peer, message{Notes: []string{lines}}); err == nil {
				return
			}
		}
		fmt.Fprint(os.Stderr, msg.Prefixed(lines))
	}
	opts, err := wrap.prepare(notify)
	approvals := newApprovals(func() bool { return false }, func(e audit.Event) {
		if err := audit.Append(opts.Box.Dir, e); err != nil {
			notify("an approval is not in the log: " + msg.Escape(err.Error()))
		}
	})
	connected, hangUp := context.WithCancel(context.Background())
	go func() {
		defer hangUp()
		for {
			answer, err := receive[leaseRequest](peer)
			if err != nil {
				return
			}
			approvals.handleAnswer(answer)
		}
	}()
	status := 0
	if err == nil {
		status, err = wrap.run(connected, opts, peer, approvals)
	}
	final := message{Done: true, Failure: toWireError(err)}
	if err != nil {
		status = sandbox.StatusOf(err)
		final.Notes = []string{strings.TrimSpace(msg.Escape(err.Error()) + "\n  " + msg.Escape(msg.Hint(err)))}
		if !wrap.Notifies {
			notify(final.Notes[0])
		}
	}
	// The program closes the socket once its callbacks have returned. Waiting for that ensures that no callback runs
	// after the Cmd's Wait.
	if send(peer, final) == nil {
		<-connected.Done()
		// After a cancel the program has closed only its writing side, so wait for the full close.
		for !hungUp(socket) {
			time.Sleep(pollInterval)
		}
	}
	return status
}

// prepare returns the options for the wrapper's command. It fails if the program has changed the Cmd's Args, Env or
// Dir, because those belong to the wrapper and would not reach the command.
func (w Wrap) prepare(notify func(string)) (opts sandbox.Options, err error) {
	dir, _ := syscall.Getwd()
	// On macOS, system libraries set variables that begin with two underscores.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "__") })
	if dir != "/" || len(env) > 0 || !slices.Equal(os.Args[1:], w.Job.Argv) {
		return opts, msg.WithHint(errors.New("the Cmd's Args, Env or Dir were changed, which are not the command's own"), "set them in the Job")
	}
	// Without a wall, this process looks the program up, so it needs the user's PATH.
	if err := os.Setenv("PATH", w.Opener.Host.Getenv("PATH")); err != nil {
		return opts, err
	}
	opts, notes, err := w.Resolve()
	if err == nil && !w.Unwalled {
		notify(strings.Join(notes, "\n"))
	}
	// The program's user may be in any directory, so every hint names the sandbox.
	opts.Here = "/"
	opts.Notify = notify
	return opts, err
}

// run runs the command in a new instance. It kills the command when connected ends, which means that the program has
// gone or cancelled.
func (w Wrap) run(connected context.Context, opts sandbox.Options, c *conn, approvals *approvals) (int, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if w.Approves {
		wake, leave := approvals.watch()
		defer leave()
		opts.Ask = approvals.ask
		go approvals.sendQuestions(ctx, c, wake)
	}
	opts.Abort = connected
	defer func() { opts.Notify(ticket.SyncOrWarn(ctx, opts.Host, opts.Box)) }()
	return sandbox.Run(ctx, opts, console.Streams{os.Stdin, os.Stdout, os.Stderr})
}
