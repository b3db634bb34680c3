package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
)

// An order is what a program sends once it has a lease. The settings were resolved for the lease, so that a command costs little.
type order struct {
	Op operation
	// ID is the client's number for a command or a description, or that of a Question.
	ID     uint64
	Job    Job
	Answer Answer
	// Files counts the descriptors that came with it, on their own socket.
	Files int
}

// The orders, beside opExec and opAnswer.
const (
	opKill     operation = "kill"
	opDescribe operation = "describe"
	// opDrain hands over pipes that what a command left running still writes to.
	opDrain operation = "drain"
)

// A Job is one command under a lease.
type Job struct {
	Argv []string
	// Dir, unless it is absolute, starts where the lease's commands do. Env is laid over the sandbox's.
	Dir   string
	Env   []spec.Var
	Stdio [3]protocol.Stream
	// Passive says that it changes nothing and connects nowhere, so no sweep follows it.
	Passive bool
}

// apply returns o with the job as its command. It refuses a job that would carry a secret's value inside.
func (j Job) apply(o sandbox.Options) (sandbox.Options, error) {
	s := *o.Spec
	if !filepath.IsAbs(j.Dir) {
		j.Dir = filepath.Join(s.Dir, j.Dir)
	}
	s.Dir, s.Env = j.Dir, slices.Concat(s.Env, j.Env)
	o.Args, o.Spec = j.Argv, &s
	return o, config.CheckSecretsStayOut(o.Host, o.Spec, o.Args)
}

// A tenant is the supervisor's side of a Lease. It counts as a user for as long as its connection lasts.
type tenant struct {
	*server
	conn    *conn
	files   *net.UnixConn
	options sandbox.Options

	jobs sync.WaitGroup
	// kills has what ends each command that runs.
	killsMu sync.Mutex
	kills   map[uint64]context.CancelFunc
}

func (s *server) lease(c *conn, req request, files []*os.File) (final message, err error) {
	defer protocol.CloseFiles(files)
	t := &tenant{server: s, conn: c, kills: map[uint64]context.CancelFunc{}}
	if len(files) != 1 {
		return final, errors.New("a lease needs a socket for descriptors")
	} else if t.files, err = unixConn(files[0]); err != nil {
		return final, err
	}
	defer t.files.Close()
	if err := s.enter(); err != nil {
		return final, err
	}
	ctx, leave := context.WithCancel(s.ctx)
	defer leave()
	orders := make(chan order)
	go func() {
		defer leave()
		for o, err := receive[order](c); err == nil; o, err = receive[order](c) {
			select {
			case orders <- o:
			case <-ctx.Done():
			}
		}
	}()
	var began bool
	err = s.await(c, ctx.Done(), func() (err error) {
		s.change.Lock()
		if began = s.config == nil; began && !req.Use.MayStart {
			err = notRunning(s.box.ID) // whoever started this process has not had its turn, or has failed
		} else {
			t.options, err = s.joinLocked(req.Use, false)
		}
		s.change.Unlock()
		if err != nil {
			return err
		}
		return s.prepareFor(c, &t.options)
	})
	if err == nil {
		err = t.serve(ctx, orders, req.Use.Approves, began)
	}
	leave()
	t.jobs.Wait()
	final.Notes, final.Last = s.leave()
	return final, err
}

// serve takes orders until the client leaves or the sandbox stops.
func (t *tenant) serve(ctx context.Context, orders <-chan order, approves, began bool) error {
	live, err := t.running()
	if err != nil {
		return err
	}
	// All that one program does is one checkpoint's, however many commands it takes.
	defer live.Begin("a program")()
	id, unlist := t.list()
	defer unlist()
	if approves {
		wake, leave := t.approvals.watch()
		defer leave()
		t.jobs.Go(func() { t.approvals.tell(ctx, t.conn, wake) })
	}
	_ = send(t.conn, message{Session: id, Began: began})
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-t.stopped:
			return notRunning(t.box.ID)
		case o := <-orders:
			files, err := protocol.ReceiveFiles(t.files, o.Files)
			if err != nil {
				return err
			}
			t.obey(ctx, o, files)
		}
	}
}

// list has the lease show in the sandbox's status.
func (t *tenant) list() (id int, unlist func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastSession++
	id = t.lastSession
	t.leases = append(t.leases, Session{ID: id, Title: "a program", Attached: true, Since: time.Now()})
	return id, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.leases = slices.DeleteFunc(t.leases, func(other Session) bool { return other.ID == id })
	}
}

// obey never waits, so that a kill gets through whatever else is under way.
func (t *tenant) obey(ctx context.Context, o order, files []*os.File) {
	t.killsMu.Lock()
	defer t.killsMu.Unlock()
	switch o.Op {
	case opExec:
		ctx, kill := context.WithCancel(ctx)
		t.kills[o.ID] = kill
		t.jobs.Go(func() {
			result, err := t.run(ctx, o.Job, files)
			t.killsMu.Lock()
			delete(t.kills, o.ID)
			t.killsMu.Unlock()
			kill()
			result.Order, result.Failure = o.ID, failureOf(err)
			if send(t.conn, result) != nil {
				t.leaveNotes(result.Notes)
			}
		})
	case opKill:
		if kill := t.kills[o.ID]; kill != nil {
			kill()
		}
	case opDescribe:
		t.jobs.Go(func() {
			description, err := t.describe()
			_ = send(t.conn, message{Order: o.ID, Output: []byte(description), Failure: failureOf(err)})
		})
	case opAnswer:
		t.approvals.obey(o)
	case opDrain:
		for _, pipe := range files {
			go func() {
				defer pipe.Close()
				_, _ = io.Copy(io.Discard, pipe)
			}()
		}
	}
}

// run runs a command, and kills it with all that it started when ctx ends.
func (t *tenant) run(ctx context.Context, job Job, pipes []*os.File) (result message, err error) {
	live, process, err := t.launch(job, pipes)
	protocol.CloseFiles(pipes)
	if err == nil {
		result.Exit, err = process.Wait(ctx)
	}
	err = t.checkLink(err)
	if _, stopping := t.running(); stopping != nil {
		return result, stopping
	} else if process != nil && !job.Passive {
		result.Notes = live.Report()
	}
	return result, err
}

func (t *tenant) launch(job Job, pipes []*os.File) (*sandbox.Live, *sandbox.Process, error) {
	live, err := t.awake()
	if err != nil {
		return nil, nil, err
	}
	o, err := job.apply(t.options)
	if err != nil {
		return nil, nil, err
	}
	o.Spec.Timeout = 0 // the program keeps the time, and orders a kill
	process, err := live.Launch(t.ctx, o, protocol.Command{Stdio: job.Stdio}, pipes)
	return live, process, err
}

// describe follows the rules as they are now, with those of every other user.
func (t *tenant) describe() (string, error) {
	t.change.Lock()
	defer t.change.Unlock()
	live, err := t.running()
	if err != nil {
		return "", err
	}
	c, err := t.config.Again(t.host, t.options.Spec.Dir, t.flags)
	if err != nil {
		return "", err
	}
	now, _, err := c.Spec(config.Purpose{Looking: true})
	if err != nil {
		return "", err
	}
	now, _ = t.withoutOpen(now, false)
	return live.Describe(now), nil
}

func unixConn(file *os.File) (*net.UnixConn, error) {
	c, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := c.(*net.UnixConn)
	if !ok {
		c.Close()
		return nil, fmt.Errorf("%s is no Unix socket", file.Name())
	}
	return socket, nil
}
