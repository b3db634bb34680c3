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

// A Lease is a program's use of a sandbox, for any number of commands at once. It ends with the program at the latest.
type Lease struct {
	// Began says that the sandbox was started for it.
	Began bool

	client Client
	conn   *conn
	// sending keeps orders and their descriptors in step.
	sending sync.Mutex
	files   *net.UnixConn

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan message

	// over is closed after the last message, and then final and err are set.
	over  chan struct{}
	final message
	err   error
}

// Lease holds the sandbox for a program.
func (v Visit) Lease(ctx context.Context) (*Lease, error) {
	ours, theirs, err := host.SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	spare := func() bool { return true }
	v.dialed = func(socket *net.UnixConn) error {
		spare()
		spare = context.AfterFunc(ctx, func() { socket.Close() })
		return ctx.Err()
	}
	conn, first, err := v.call(request{Op: opLease, Use: v.use}, []*os.File{theirs}, v.prepare)
	if !spare() {
		err = ctx.Err()
	}
	if err != nil {
		ours.Close()
		return nil, err
	}
	l := &Lease{Began: first.Began, client: v.Client, conn: conn, files: ours, waiting: map[uint64]chan message{}, over: make(chan struct{})}
	go l.listen(v.opener.Approve)
	return l, nil
}

func (l *Lease) listen(approve Approver) {
	defer close(l.over)
	defer l.files.Close()
	defer l.conn.socket.Close()
	asked := newAsking(l.conn, approve)
	defer asked.close()
	for {
		m, err := l.client.next(l.conn)
		if m.Order != 0 {
			l.mu.Lock()
			l.waiting[m.Order] <- m
			delete(l.waiting, m.Order)
			l.mu.Unlock()
		} else if err != nil || m.Done {
			l.final, l.err = m, err
			return
		} else if m.Asking {
			asked.show(m.Questions)
		}
	}
}

func (l *Lease) send(o order, files []*os.File) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	o.Files = len(files)
	if err := protocol.SendFiles(l.files, files); err != nil {
		return err
	}
	return send(l.conn, o)
}

// place sends an order, closes files, and waits for the result. When ctx ends it has the order's command killed.
func (l *Lease) place(ctx context.Context, o order, files []*os.File) (message, error) {
	result := make(chan message, 1)
	l.mu.Lock()
	l.last++
	o.ID, l.waiting[l.last] = l.last, result
	l.mu.Unlock()
	err := l.send(o, files)
	if protocol.CloseFiles(files); err != nil {
		_ = l.conn.socket.CloseWrite() // orders and descriptors are out of step
	}
	for done := ctx.Done(); ; done = nil {
		select {
		case m := <-result:
			return m, m.Failure.err()
		case <-done:
			_ = l.send(order{Op: opKill, ID: o.ID}, nil) // if that fails, the lease is over
		case <-l.over:
			if len(result) == 0 {
				return message{}, l.ended()
			}
		}
	}
}

// Over reports whether the sandbox has stopped, or the lease has been closed.
func (l *Lease) Over() bool {
	select {
	case <-l.over:
		return true
	default:
		return false
	}
}

// ended says why the lease is over.
func (l *Lease) ended() error {
	if l.err == nil || errors.Is(l.err, ErrNotRunning) {
		return notRunning(l.client.Box.ID)
	}
	return gone{l.err}
}

// gone is the end of a supervisor that said no farewell.
type gone struct{ error }

func (g gone) Unwrap() []error { return []error{g.error, ErrNotRunning} }

// Run runs a command, and returns its status and escaped lines for the user. When ctx ends, the command is killed
// with all that it started. pipes has a file for each Pipe in the job's Stdio, and Run closes them.
func (l *Lease) Run(ctx context.Context, job Job, pipes []*os.File) (status int, notes []string, err error) {
	m, err := l.place(ctx, order{Op: opExec, Job: job}, pipes)
	return m.Exit, m.Notes, err
}

// Drain hands a pipe over to the supervisor, which reads it to its end, so that what a command left running does not die of writing to it.
func (l *Lease) Drain(pipe *os.File) {
	defer pipe.Close()
	_ = l.send(order{Op: opDrain}, []*os.File{pipe}) // if that fails, the lease is over
}

// Describe returns a description of the sandbox, for a prompt.
func (l *Lease) Describe(ctx context.Context) (string, error) {
	m, err := l.place(ctx, order{Op: opDescribe}, nil)
	return string(m.Output), err
}

// Close kills the lease's commands, and waits for the sandbox to stop if nothing else keeps it. It returns the last lines for the user.
func (l *Lease) Close() ([]string, error) {
	_ = l.conn.socket.CloseWrite() // it may be over already
	if <-l.over; errors.Is(l.err, ErrNotRunning) {
		return l.final.Notes, nil
	}
	return l.final.Notes, l.err
}
