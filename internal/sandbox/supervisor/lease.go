package supervisor

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A Lease keeps a sandbox running for a program, and runs any number of commands in it at once. It ends with Close, or
// when the program exits.
type Lease struct {
	// Began reports that the sandbox was started for this lease.
	Began bool

	client Client
	conn   *conn
	// sending is held while a request and its descriptors are sent, so that both sockets carry them in the same order.
	sending sync.Mutex
	files   *net.UnixConn

	// mu guards lastID and waiting, which maps the ID of each unanswered request to the channel for its result.
	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan message

	// done is closed after the last message. final and err are valid from then on.
	done  chan struct{}
	final message
	err   error
}

// Lease joins the sandbox, or starts it, and keeps it running for a program. ctx limits only this call.
func (v Visit) Lease(ctx context.Context) (*Lease, error) {
	ours, theirs, err := host.SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	// The end of ctx closes the current connection. call may dial more than once.
	stopWatching := func() bool { return true }
	v.onDial = func(socket *net.UnixConn) error {
		stopWatching()
		stopWatching = context.AfterFunc(ctx, func() { socket.Close() })
		return ctx.Err()
	}
	conn, first, err := v.call(request{Op: opLease, Use: v.use}, []*os.File{theirs}, v.prepare)
	if !stopWatching() {
		err = ctx.Err()
	}
	if err != nil {
		ours.Close()
		return nil, err
	}
	l := &Lease{Began: first.Began, client: v.Client, conn: conn, files: ours, waiting: map[uint64]chan message{}, done: make(chan struct{})}
	go l.readLoop(v.opener.Approve)
	return l, nil
}

// readLoop passes the supervisor's messages to the waiting requests and to approve, until the lease ends.
func (l *Lease) readLoop(approve Approver) {
	defer close(l.done)
	defer l.files.Close()
	defer l.conn.socket.Close()
	asked := newApproverRunner(l.conn, approve)
	defer asked.close()
	for {
		received, err := l.client.readMessage(l.conn)
		if received.RequestID != 0 {
			l.mu.Lock()
			l.waiting[received.RequestID] <- received
			delete(l.waiting, received.RequestID)
			l.mu.Unlock()
			continue
		}
		if err != nil || received.Done {
			l.final, l.err = received, err
			return
		}
		if received.Asking {
			asked.update(received.Questions)
		}
	}
}

func (l *Lease) send(req leaseRequest, files []*os.File) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	req.Files = len(files)
	if err := protocol.SendFiles(l.files, files); err != nil {
		return err
	}
	return send(l.conn, req)
}

// roundTrip sends a request, closes files, and waits for the result. If ctx ends, it asks the supervisor to kill the
// request's command, and keeps waiting.
func (l *Lease) roundTrip(ctx context.Context, req leaseRequest, files []*os.File) (message, error) {
	result := make(chan message, 1)
	l.mu.Lock()
	l.lastID++
	req.ID = l.lastID
	l.waiting[req.ID] = result
	l.mu.Unlock()
	err := l.send(req, files)
	protocol.CloseFiles(files)
	if err != nil {
		// The two sockets may no longer be in step, so the lease must end.
		_ = l.conn.socket.CloseWrite()
	}
	cancelled := ctx.Done()
	for {
		select {
		case m := <-result:
			return m, m.Failure.err()
		case <-cancelled:
			cancelled = nil
			// If this fails, the lease is about to end.
			_ = l.send(leaseRequest{Op: opKill, ID: req.ID}, nil)
		case <-l.done:
			if len(result) == 0 {
				return message{}, l.endError()
			}
		}
	}
}

// Over reports whether the sandbox has stopped, or the lease has been closed.
func (l *Lease) Over() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// endError returns the error for a request on a lease that has ended.
func (l *Lease) endError() error {
	if l.err == nil || errors.Is(l.err, ErrNotRunning) {
		return errNotRunning(l.client.Box.ID)
	}
	return crashedError{l.err}
}

// crashedError reports a supervisor that exited with no final message. It also matches ErrNotRunning.
type crashedError struct{ error }

func (e crashedError) Unwrap() []error { return []error{e.error, ErrNotRunning} }

// Run runs a command, and returns its exit status and escaped lines for the user. If ctx ends, the command is killed
// with everything that it started. pipes has a file for each Pipe in job.Stdio, and Run closes them.
func (l *Lease) Run(ctx context.Context, job Job, pipes []*os.File) (status int, notes []string, err error) {
	m, err := l.roundTrip(ctx, leaseRequest{Op: opExec, Job: job}, pipes)
	return m.Exit, m.Notes, err
}

// Drain hands a pipe to the supervisor, which reads it to its end. That keeps a command's background processes from
// dying of SIGPIPE.
func (l *Lease) Drain(pipe *os.File) {
	defer pipe.Close()
	// If this fails, the lease is about to end.
	_ = l.send(leaseRequest{Op: opDrain}, []*os.File{pipe})
}

// Describe returns a description of the sandbox, for a prompt.
func (l *Lease) Describe(ctx context.Context) (string, error) {
	m, err := l.roundTrip(ctx, leaseRequest{Op: opDescribe}, nil)
	return string(m.Output), err
}

// Close kills the lease's commands, and waits for the sandbox to stop if it has no other user. It returns the final
// lines for the user.
func (l *Lease) Close() ([]string, error) {
	// This fails if the lease has already ended.
	_ = l.conn.socket.CloseWrite()
	<-l.done
	if errors.Is(l.err, ErrNotRunning) {
		return l.final.Notes, nil
	}
	return l.final.Notes, l.err
}
