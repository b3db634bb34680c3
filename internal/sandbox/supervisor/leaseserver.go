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

// A leaseRequest is what a program sends over the connection of its lease. It carries no settings: those are resolved
// once for the lease, which keeps each command cheap.
type leaseRequest struct {
	Op operation
	// ID is the client's number for an opExec or opDescribe. For opKill it names the command, and for opAnswer the
	// Question.
	ID     uint64
	Job    Job
	Answer Answer
	// Files is the number of descriptors that were sent with the request, on a separate socket.
	Files int
}

// These operations are valid in a leaseRequest, in addition to opExec and opAnswer.
const (
	opKill     operation = "kill"
	opDescribe operation = "describe"
	// opDrain hands over pipes that a finished command's background processes still write to.
	opDrain operation = "drain"
)

// A Job is one command that a program runs.
type Job struct {
	Argv []string
	// Dir is the working directory. A relative one is resolved against the lease's directory. Env is added to the
	// sandbox's environment.
	Dir   string
	Env   []spec.Var
	Stdio [3]protocol.Stream
	// Passive reports that the command changes no file and opens no connection, so its result need not include the
	// sandbox's reports.
	Passive bool
}

// apply returns o with the job as its command. It refuses a job that would carry the value of a secret into the
// sandbox.
func (j Job) apply(o sandbox.Options) (sandbox.Options, error) {
	s := *o.Spec
	if !filepath.IsAbs(j.Dir) {
		j.Dir = filepath.Join(s.Dir, j.Dir)
	}
	s.Dir = j.Dir
	s.Env = slices.Concat(s.Env, j.Env)
	o.Args = j.Argv
	o.Spec = &s
	return o, config.CheckSecretsStayOut(o.Host, o.Spec, o.Args)
}

// A clientConn is the supervisor's side of a Lease. It counts as a user of the sandbox for as long as its connection
// lasts.
type clientConn struct {
	*server
	conn    *conn
	files   *net.UnixConn
	options sandbox.Options

	jobs sync.WaitGroup
	// cancels maps the ID of each running command to the function that kills it.
	cancelsMu sync.Mutex
	cancels   map[uint64]context.CancelFunc
}

// serveLease handles opLease. It joins the sandbox, and then serves the program's requests until the program
// disconnects. files must hold the socket on which the program will send descriptors.
func (s *server) serveLease(c *conn, req request, files []*os.File) (final message, err error) {
	defer protocol.CloseFiles(files)
	if len(files) != 1 {
		return final, errors.New("a lease needs a socket for descriptors")
	}
	t := &clientConn{server: s, conn: c, cancels: map[uint64]context.CancelFunc{}}
	if t.files, err = unixConn(files[0]); err != nil {
		return final, err
	}
	defer t.files.Close()
	if err := s.addUser(); err != nil {
		return final, err
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	requests := make(chan leaseRequest)
	go func() {
		defer cancel()
		t.readRequests(ctx, requests)
	}()
	var began bool
	err = s.runWithProgress(c, ctx.Done(), func() (err error) {
		if began, err = t.joinForLease(req.Use); err != nil {
			return err
		}
		return s.prepareCommand(c, &t.options)
	})
	if err == nil {
		err = t.serveRequests(ctx, requests, req.Use.Approves, began)
	}
	cancel()
	t.jobs.Wait()
	final.Notes, final.Last = s.removeUser()
	return final, err
}

// readRequests passes the program's requests on until the connection ends. Once ctx has ended it discards them.
func (t *clientConn) readRequests(ctx context.Context, requests chan<- leaseRequest) {
	for {
		req, err := receive[leaseRequest](t.conn)
		if err != nil {
			return
		}
		select {
		case requests <- req:
		case <-ctx.Done():
		}
	}
}

// joinForLease joins the sandbox and sets t.options. began reports that the sandbox had not been started before.
func (t *clientConn) joinForLease(use Use) (began bool, err error) {
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	began = t.config == nil
	if began && !use.MayStart {
		// The client that spawned this supervisor has not started the sandbox yet, or has failed to.
		return began, errNotRunning(t.box.ID)
	}
	t.options, err = t.joinLocked(use, forOneCommand)
	return began, err
}

// serveRequests tells the program that its lease is ready, and handles its requests until it disconnects or the sandbox
// stops. approves reports that the program answers questions, and began that the sandbox was started for it.
func (t *clientConn) serveRequests(ctx context.Context, requests <-chan leaseRequest, approves, began bool) error {
	live, err := t.running()
	if err != nil {
		return err
	}
	// All the changes of one program belong to one checkpoint, however many commands it runs.
	endChanges := live.BeginChanges("a program")
	defer endChanges()
	id, unlist := t.addToStatus()
	defer unlist()
	if approves {
		wake, leave := t.approvals.watch()
		defer leave()
		t.jobs.Go(func() { t.approvals.sendQuestions(ctx, t.conn, wake) })
	}
	_ = send(t.conn, message{Session: id, Began: began})
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-t.stopped:
			return errNotRunning(t.box.ID)
		case o := <-requests:
			files, err := protocol.ReceiveFiles(t.files, o.Files)
			if err != nil {
				return err
			}
			t.handle(ctx, o, files)
		}
	}
}

// addToStatus lists the lease as a session in the sandbox's status, until unlist is called.
func (t *clientConn) addToStatus() (id int, unlist func()) {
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

// handle starts the work for one request. It never blocks, so that a kill gets through whatever else is in progress.
func (t *clientConn) handle(ctx context.Context, o leaseRequest, files []*os.File) {
	t.cancelsMu.Lock()
	defer t.cancelsMu.Unlock()
	switch o.Op {
	case opExec:
		ctx, kill := context.WithCancel(ctx)
		t.cancels[o.ID] = kill
		t.jobs.Go(func() {
			result, err := t.run(ctx, o.Job, files)
			t.cancelsMu.Lock()
			delete(t.cancels, o.ID)
			t.cancelsMu.Unlock()
			kill()
			result.Order = o.ID
			result.Failure = toWireError(err)
			if send(t.conn, result) != nil {
				t.saveNotes(result.Notes)
			}
		})
	case opKill:
		if kill := t.cancels[o.ID]; kill != nil {
			kill()
		}
	case opDescribe:
		t.jobs.Go(func() {
			description, err := t.describe()
			_ = send(t.conn, message{Order: o.ID, Output: []byte(description), Failure: toWireError(err)})
		})
	case opAnswer:
		t.approvals.handleAnswer(o)
	case opDrain:
		for _, pipe := range files {
			go func() {
				defer pipe.Close()
				_, _ = io.Copy(io.Discard, pipe)
			}()
		}
	}
}

// run runs a job and closes pipes. If ctx ends, it kills the command and everything that the command started.
func (t *clientConn) run(ctx context.Context, job Job, pipes []*os.File) (result message, err error) {
	live, process, err := t.launch(job, pipes)
	protocol.CloseFiles(pipes)
	if err == nil {
		result.Exit, err = process.Wait(ctx)
	}
	err = t.checkLink(err)
	if _, stopping := t.running(); stopping != nil {
		return result, stopping
	}
	if process != nil && !job.Passive {
		result.Notes = live.Report()
	}
	return result, err
}

func (t *clientConn) launch(job Job, pipes []*os.File) (*sandbox.Live, *sandbox.Process, error) {
	live, err := t.unpaused()
	if err != nil {
		return nil, nil, err
	}
	o, err := job.apply(t.options)
	if err != nil {
		return nil, nil, err
	}
	// The program enforces its own timeout, by sending opKill.
	o.Spec.Timeout = 0
	process, err := live.Launch(t.ctx, o, protocol.Command{Stdio: job.Stdio}, pipes)
	return live, process, err
}

// describe returns the description of the sandbox under its current rules, including those that other users have added.
func (t *clientConn) describe() (string, error) {
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	live, err := t.running()
	if err != nil {
		return "", err
	}
	c, err := t.config.ForClient(t.host, t.options.Spec.Dir, t.flags)
	if err != nil {
		return "", err
	}
	now, _, err := c.Spec(config.Purpose{DisplayOnly: true})
	if err != nil {
		return "", err
	}
	now, _ = t.withoutUnconfirmedRules(now, Use{})
	return live.Describe(now), nil
}

// unixConn returns a connection for a duplicate of file, which must be a Unix socket.
func unixConn(file *os.File) (*net.UnixConn, error) {
	c, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := c.(*net.UnixConn)
	if !ok {
		c.Close()
		return nil, fmt.Errorf("%s is not a Unix socket", file.Name())
	}
	return socket, nil
}
