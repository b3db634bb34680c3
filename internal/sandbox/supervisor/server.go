package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

const (
	// farewellPatience is how long the clients get to hear their last message.
	farewellPatience = 2 * time.Second
	acceptPause      = 50 * time.Millisecond
)

// Main takes over the process if it was started as a supervisor or a wrapper, and otherwise returns at once.
func Main() {
	if os.Args[0] != name && os.Args[0] != wrapperName {
		return
	}
	// net/http logs what a server sends unasked, which could hold an echoed secret.
	log.SetOutput(io.Discard)
	if os.Args[0] == wrapperName {
		os.Exit(wrapper())
	}
	if err := supervise(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

type server struct {
	store    store.Store
	box      store.Sandbox
	lock     *os.File
	listener net.Listener
	// wall is nil, except in tests of the lifecycle. See sandbox.Options.
	wall wall.Wall
	// ctx lasts as long as the process. No request's end may cancel a call on the link, which would close it.
	ctx context.Context

	// change is held while the sandbox starts, changes or stops, and guards shape.
	change sync.Mutex
	shape
	hooks       hooks
	idleTimeout latest
	// asleep is set once a snapshot has been taken.
	asleep bool

	// orderly is set once a stop has begun that is not for a crash.
	orderly atomic.Bool

	approvals *approvals
	unsaved   unsavedNotes

	mu       sync.Mutex
	state    State
	since    time.Time
	live     *sandbox.Live // set once
	pinned   bool
	users    int
	visitors int // open connections
	// audience is those that wait for the start and its hooks.
	audience    map[*conn]bool
	sessions    []*session
	leases      []Session
	lastSession int
	// lastUse is when the last terminal or command left.
	lastUse time.Time
	// abort ends a start that is under way.
	abort context.CancelFunc

	// looking is full while the guest is asked for its usage.
	looking chan struct{}

	serving sync.WaitGroup
	// stopped is closed when all is cleared up.
	stopped chan struct{}
}

func supervise(args []string) error {
	if len(args) != 4 {
		return errors.New(name + " is started only by paddock")
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	keepDescriptors()
	id, err := store.ParseID(args[0])
	if err != nil {
		return err
	}
	st := store.Store{State: args[1], Config: args[2], Cache: args[3]}
	box, err := st.Find(id)
	if err != nil {
		return err
	}
	listening := os.NewFile(listenerFD, socketFile)
	listener, err := net.FileListener(listening)
	if err != nil {
		return err
	}
	listening.Close()
	return newServer(st, box, os.NewFile(lockFD, lockFile), listener).run(signals)
}

func newServer(st store.Store, box store.Sandbox, lock *os.File, listener net.Listener) *server {
	s := &server{
		store: st, box: box, lock: lock, listener: listener, ctx: context.Background(),
		state: Stopped, audience: map[*conn]bool{}, stopped: make(chan struct{}), looking: make(chan struct{}, 1),
	}
	s.approvals = newApprovals(s.watchAnnounced, s.recordApproval)
	return s
}

// run serves until the sandbox has stopped, by itself or for a signal.
func (s *server) run(signals <-chan os.Signal) error {
	if err := s.observe(true, ""); err != nil {
		return err
	}
	s.serving.Go(s.accept)
	select {
	case <-signals:
		s.stop(byRequest)
	case <-s.stopped:
	}
	<-s.stopped
	served := make(chan struct{})
	go func() { s.serving.Wait(); close(served) }()
	select {
	case <-served:
	case <-time.After(farewellPatience):
	}
	return nil
}

func (s *server) accept() {
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, most likely
			time.Sleep(acceptPause)
			continue
		}
		s.mu.Lock()
		s.visitors++
		s.mu.Unlock()
		s.serving.Go(func() {
			s.serve(newConn(socket.(*net.UnixConn)))
			s.mu.Lock()
			s.visitors--
			s.mu.Unlock()
			s.stopIf(unused, func() bool { return s.visitors == 0 && s.state == Stopped })
		})
	}
}

func (s *server) serve(c *conn) {
	final := message{}
	defer func() {
		// The client takes the end of the last connection for the end of the process.
		if !final.Last {
			c.socket.Close()
		} else {
			s.keepOpen(c)
		}
	}()
	if !isOurs(c.socket) {
		return
	}
	req, files, err := c.welcome()
	if err != nil {
		return
	}
	final, err = s.perform(c, req, files)
	final.Done, final.Failure = true, failureOf(err)
	if send(c, final) != nil {
		s.leaveNotes(final.Notes)
	}
}

// keepOpen holds a connection from the collector until the process ends.
func (s *server) keepOpen(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.audience[c] = true
}

// isOurs checks again what the modes of the socket and its directory say.
func isOurs(socket *net.UnixConn) (ours bool) {
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		uid, err := peerUID(int(fd))
		ours = err == nil && uid == os.Geteuid()
	}) == nil && ours
}

func (s *server) perform(c *conn, req request, files []*os.File) (final message, err error) {
	switch req.Op {
	case opExec:
		return s.exec(c, req, files)
	case opLease:
		return s.lease(c, req, files)
	}
	protocol.CloseFiles(files)
	switch req.Op {
	case opUp, opWake:
		return s.up(c, req.Use, req.Op == opUp)
	case opSnapshot:
		return s.snapshot()
	case opStop:
		go s.stop(byRequest)
		return final, nil
	case opAttach:
		s.touch()
		return s.attach(c, req)
	case opSignal, opResize:
		return final, s.control(req)
	case opPause, opResume:
		s.touch()
		return final, s.pause(req.Op == opPause)
	case opReload:
		final.Notes, err = s.reload(req.Use)
		return final, err
	case opSync:
		return s.sync(req.Paths)
	case opWatch:
		return final, s.watch(c)
	case opAnswer:
		return final, s.answer(c, req)
	case opStatus:
		final.Status = new(s.status(req.Detailed))
		return final, nil
	}
	return final, fmt.Errorf("unknown request %q", req.Op)
}

// running returns the sandbox, unless it is not up yet or is on its way down.
func (s *server) running() (*sandbox.Live, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == nil || s.state == Stopping {
		return nil, notRunning(s.box.ID)
	}
	return s.live, nil
}

// observe writes down whether this process is there.
func (s *server) observe(running bool, reason string) error {
	return s.update(func(r *store.Record) {
		r.Observed = store.Observed{Running: running, Since: time.Now().UTC().Truncate(time.Second), Reason: reason}
		if running {
			r.Observed.PID, r.Observed.Birth = os.Getpid(), birth(os.Getpid())
		}
	})
}

// update works on a copy of the box, which many goroutines read.
func (s *server) update(change func(*store.Record)) error {
	return new(s.box).Update(func(r *store.Record) error { change(r); return nil })
}

func (s *server) path(file string) string { return filepath.Join(s.box.Dir, file) }
