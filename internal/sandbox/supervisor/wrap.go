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
	// wrapperName is the argv[0] under which a binary does for a program what `paddock run` does for a user.
	wrapperName = "paddock-run"
	wrapperFD   = 3
	// clearPatience is how long a wrapper has to clear up, once its command has been killed.
	clearPatience = time.Minute
)

// A Wrap is one command in a fresh instance of a sandbox.
type Wrap struct {
	// Opener reaches the wrapper without its functions. Its Notify and Approve are called in the program, and never once the
	// wrapper has exited. With no Notify, the lines go to the command's stderr.
	Opener Opener
	Job    Job
	// Unwalled is for a program that has been told that there is no wall.
	Unwalled bool
	// Failed, if set, gets the wrapper's own error, in place of Notify.
	Failed func(error)
	// Notifies and Approves are set by Command, and say which functions the Opener has.
	Notifies, Approves bool
}

// Resolve returns what is to run, and notices for the user.
func (w Wrap) Resolve() (o sandbox.Options, notes []string, err error) {
	w.Opener.Use.Args = w.Job.Argv
	if o, err = w.Opener.Fresh(func(notices ...string) { notes = notices }); err != nil {
		return o, nil, err
	}
	if w.Unwalled {
		o.Spec.Level, o.Warned = spec.None, true
	}
	o, err = w.Job.apply(o)
	return o, notes, err
}

// Command returns a command that runs this same binary as the wrapper. w holds secrets, so it goes over a socket, whose
// end has the wrapper kill its command.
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
	cmd.Args, cmd.Env, cmd.Dir = append([]string{wrapperName}, w.Job.Argv...), []string{}, "/"
	cmd.ExtraFiles, cmd.WaitDelay = []*os.File{wrapperFD - 3: theirs}, clearPatience
	cmd.Cancel = func() error { _ = ours.CloseWrite(); return nil }
	// Nothing tells of a command that is never started.
	runtime.AddCleanup(cmd, func(theirs *os.File) { theirs.Close() }, theirs)
	w.Approves, w.Notifies = w.Opener.Approve != nil, w.Opener.Notify != nil
	go func() {
		defer ours.Close()
		c := newConn(ours)
		// Until the wrapper has spoken, nothing says that there is one.
		spare := context.AfterFunc(ctx, func() { ours.Close() })
		_, err := receive[message](c)
		if !spare() || err != nil {
			return
		}
		// The fork is over, but only this lock says so to the race detector.
		syscall.ForkLock.RLock()
		theirs.Close()
		syscall.ForkLock.RUnlock()
		if send(c, w) == nil {
			w.serve(c)
		}
	}()
	return cmd, nil
}

func (w Wrap) serve(c *conn) {
	asked := newAsking(c, w.Opener.Approve)
	defer asked.close()
	for {
		m, err := receive[message](c)
		switch {
		case err != nil:
			return
		case m.Asking:
			asked.show(m.Questions)
		case m.Failure != nil && w.Failed != nil:
			w.Failed(m.Failure.err())
		case w.Opener.Notify != nil:
			for _, note := range m.Notes {
				w.Opener.Notify(note)
			}
		}
		if m.Done {
			return
		}
	}
}

// wrapper is the main function of a wrapper.
func wrapper() int {
	keepDescriptors()
	file := os.NewFile(wrapperFD, "descriptor 3")
	socket, err := unixConn(file)
	if file.Close(); err != nil {
		fmt.Fprintln(os.Stderr, "paddock: the Cmd's ExtraFiles were changed:", err)
		return sandbox.StatusOf(err)
	}
	c := newConn(socket)
	_ = send(c, message{}) // a failure shows in the next line
	w, err := receive[Wrap](c)
	if err != nil {
		return sandbox.StatusOf(err)
	}
	notify := func(lines string) {
		if lines != "" && (!w.Notifies || send(c, message{Notes: []string{lines}}) != nil) {
			fmt.Fprint(os.Stderr, msg.Signed(lines))
		}
	}
	o, err := w.prepare(notify)
	approvals := newApprovals(func() bool { return false }, func(e audit.Event) {
		if err := audit.Append(o.Box.Dir, e); err != nil {
			notify("an approval is not in the log: " + msg.Escape(err.Error()))
		}
	})
	connected, hangUp := context.WithCancel(context.Background())
	go func() {
		defer hangUp()
		for answer, err := receive[order](c); err == nil; answer, err = receive[order](c) {
			approvals.obey(answer)
		}
	}()
	status := 0
	if err == nil {
		status, err = w.run(connected, o, c, approvals)
	}
	final := message{Done: true, Failure: failureOf(err)}
	if err != nil {
		status, final.Notes = sandbox.StatusOf(err), []string{strings.TrimSpace(msg.Escape(err.Error()) + "\n  " + msg.Escape(msg.Hint(err)))}
		if !w.Notifies {
			notify(final.Notes[0])
		}
	}
	// The program closes the socket when its callbacks have returned, so none comes after its Wait.
	if send(c, final) == nil {
		for <-connected.Done(); !hungUp(socket); { // after a cancel, it is closed only one way
			time.Sleep(pollInterval)
		}
	}
	return status
}

// prepare returns what the wrapper is to run. It refuses changes to the Cmd that would seem to be for the command, and are not.
func (w Wrap) prepare(notify func(string)) (o sandbox.Options, err error) {
	dir, _ := syscall.Getwd()
	// The libraries of macOS set such variables by themselves.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "__") })
	if dir != "/" || len(env) > 0 || !slices.Equal(os.Args[1:], w.Job.Argv) {
		return o, msg.WithHint(errors.New("the Cmd's Args, Env or Dir were changed, which are not the command's own"), "set them in the Job")
	}
	// With no wall, this process looks the program up.
	if err := os.Setenv("PATH", w.Opener.Host.Getenv("PATH")); err != nil {
		return o, err
	}
	o, notes, err := w.Resolve()
	if err == nil && !w.Unwalled {
		notify(strings.Join(notes, "\n"))
	}
	// The program's user may be in any directory, so every hint names the sandbox.
	o.Notify, o.Here = notify, "/"
	return o, err
}

// run runs the command, and kills it if the program is no longer connected.
func (w Wrap) run(connected context.Context, o sandbox.Options, c *conn, approvals *approvals) (int, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if w.Approves {
		wake, leave := approvals.watch()
		defer leave()
		o.Ask = approvals.ask
		go approvals.tell(ctx, c, wake)
	}
	o.Abort = connected
	defer func() { o.Notify(ticket.Deliver(ctx, o.Host, o.Box)) }()
	return sandbox.Run(ctx, o, console.Streams{os.Stdin, os.Stdout, os.Stderr})
}
