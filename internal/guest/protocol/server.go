package protocol

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Guest is what Serve drives. Its methods mirror those of Client.
type Guest interface {
	// Setup returns the sockets of a Network, in the order of its fields. It may keep groups.
	Setup(setup Setup, groups []*os.File) ([]*os.File, Abilities, error)
	Start(cmd Command, pipes []*os.File) (Running, error)
	Listen(Address) (*os.File, error)
	Dial(port uint16) (*os.File, error)
	Refresh() error
	CopyUp(loan, dir string) error
	Copies(dir string) (serve func(io.ReadWriter) error, err error)
	Usage() (Usage, error)
	AwaitPorts(known []uint16) ([]uint16, error)
	Pause() error
	Resume() error
	Shutdown(grace time.Duration) error
}

// Running is the guest's side of a Process.
type Running interface {
	io.Writer
	Signal(syscall.Signal) error
	Resize(Size) error
	// Follow reports events, one at a time, and returns after the last.
	Follow(report func(Event))
}

type server struct {
	guest Guest
	files *net.UnixConn // nil on a plain stream
	// sending counts the relayed connections that may have more to send.
	sending atomic.Int64

	mu        sync.Mutex
	running   map[uint32]Running
	listeners map[uint32]served
	held      []*os.File
}

// Serve answers the host until the link ends. That the host has hung up is no error, whether a read or a write finds it out.
func Serve(conn Conn, guest Guest) error {
	if _, err := io.WriteString(conn.Stream, greeting(Version)); err != nil {
		return unlessHungUp(err)
	}
	s := &server{guest: guest, files: conn.Files, running: map[uint32]Running{}, listeners: map[uint32]served{}}
	session := mux.Server(conn.Stream, s.serve)
	<-session.Done()
	s.dropListeners()
	return unlessHungUp(session.Err())
}

func unlessHungUp(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	return err
}

// A result is what a request yields.
type result struct {
	reply
	files []*os.File
	// then, if set, goes on to use the request's stream after the reply.
	then func()
}

func (s *server) serve(stream *mux.Stream) {
	defer stream.Close()
	res, err := s.perform(stream)
	if err == nil {
		err = SendFiles(s.files, res.files)
		CloseFiles(res.files)
	}
	if err != nil {
		res = result{reply: reply{Error: shorten(err.Error()), Hint: shorten(msg.Hint(err))}}
		for kind, failure := range failures() {
			if errors.Is(err, failure) {
				res.Kind = kind
			}
		}
	}
	// A write fails only when the link is gone, and then Serve returns.
	_ = send(stream, res.reply)
	if res.then != nil {
		res.then()
	}
}

func (s *server) setup(stream *mux.Stream, req request, groups []*os.File) (res result, err error) {
	files, abilities, err := s.guest.Setup(req.Setup, groups)
	if res.files = files; err == nil && s.files == nil {
		dns := stream.Sibling(req.Streams[0])
		if dns == nil {
			return res, errors.New("the resolver has no stream")
		}
		if err = relayDatagrams(dns, files[1]); err == nil {
			res, err = s.listen(stream, files[0])
		}
	}
	for i, path := range req.Setup.LoanPaths() {
		if slices.Contains(abilities.Unlent, path) {
			res.Unlent = append(res.Unlent, i)
		}
	}
	abilities.Unlent = nil
	res.Abilities = abilities
	return res, err
}

func (s *server) start(stream *mux.Stream, req request, pipes []*os.File) (result, error) {
	plumbing, err := plumb(stream, req.Streams)
	pipes = append(pipes, plumbing.ends...)
	defer CloseFiles(pipes)
	if err != nil {
		return result{}, err
	}
	process, err := s.guest.Start(req.Command, pipes)
	if err != nil {
		return result{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[stream.ID()] = process
	return result{then: func() {
		go func() { _, _ = pump(process, stream) }()
		process.Follow(func(event Event) {
			if event.Exit != nil {
				event.Piped = plumbing.finish()
			}
			_ = sendEvent(stream, event)
		})
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, stream.ID())
	}}, nil
}

// socket hands a socket to the host, or on a plain stream to what relays it.
func (s *server) socket(stream *mux.Stream, relay func(*mux.Stream, *os.File) (result, error), open func() (*os.File, error)) (result, error) {
	file, err := open()
	if err != nil || s.files != nil {
		return result{files: []*os.File{file}}, err
	}
	return relay(stream, file)
}

// shorten keeps a reply within MaxOutput, however its text is escaped.
func shorten(s string) string {
	return s[:min(len(s), MaxOutput/16)]
}

func (s *server) perform(stream *mux.Stream) (res result, err error) {
	req, err := receive[request](stream, maxRequest)
	if err != nil {
		return res, err
	}
	if req.Version != Version {
		return res, msg.WithHint(
			fmt.Errorf("the guest speaks version %d of the link, and the host version %d", Version, req.Version),
			mismatchHint)
	}
	req = req.recode(narrow)
	files, err := ReceiveFiles(s.files, req.Files)
	if err != nil {
		return res, err
	}
	switch req.Op {
	case opSetup:
		return s.setup(stream, req, files)
	case opStart:
		return s.start(stream, req, files)
	case opHold:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held = append(s.held, files...)
	case opListen:
		s.dropListeners()
		return s.socket(stream, s.listen, func() (*os.File, error) { return s.guest.Listen(req.Address) })
	case opAccept:
		return s.accept(stream, req.Process)
	case opDial:
		return s.socket(stream, s.dialed, func() (*os.File, error) { return s.guest.Dial(req.Port) })
	case opRefresh:
		err = s.guest.Refresh()
	case opCopyUp:
		err = s.guest.CopyUp(req.Loan, req.Dir)
	case opCopies:
		var serve func(io.ReadWriter) error
		serve, err = s.guest.Copies(req.Dir)
		res.then = func() { _ = serve(stream) } // the host sees the stream end
	case opSignal, opResize:
		err = s.control(req)
	case opUsage:
		res.Usage, err = s.guest.Usage()
	case opPorts:
		res.Ports, err = s.guest.AwaitPorts(req.Ports)
	case opPause:
		err = s.guest.Pause()
	case opResume:
		err = s.guest.Resume()
	case opShutdown:
		err = s.guest.Shutdown(req.Grace)
		s.awaitSends()
	default:
		err = fmt.Errorf("unknown request %q", req.Op)
	}
	return res, err
}

func (s *server) control(req request) error {
	s.mu.Lock()
	process := s.running[req.Process]
	s.mu.Unlock()
	if process == nil {
		return nil // it has just ended, and its exit is on the way
	}
	if req.Op == opResize {
		return process.Resize(req.Size)
	}
	signal, ok := req.Signal.number()
	if !ok {
		return fmt.Errorf("unknown signal %q", req.Signal)
	}
	return process.Signal(signal)
}
