package link

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/layout"
)

// Guest is what Serve drives. Its methods mirror those of Client.
type Guest interface {
	// Setup returns the sockets of a Network, in the order of its fields. It may keep groups.
	Setup(setup Setup, groups []*os.File) ([]*os.File, Abilities, error)
	Start(cmd Command, pipes []*os.File) (Running, error)
	Listen(Address) (*os.File, error)
	Dial(port uint16) (*os.File, error)
	Cover(target string, covers []layout.Cover) error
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
	files *net.UnixConn

	mu      sync.Mutex
	running map[uint32]Running
	held    []*os.File
}

// Serve answers the host until the link ends.
func Serve(conn Conn, guest Guest) error {
	mux, err := yamux.Server(conn.Stream, muxConfig())
	if err != nil {
		return err
	}
	defer mux.Close()
	s := &server{guest: guest, files: conn.Files, running: map[uint32]Running{}}
	for {
		stream, err := mux.AcceptStream()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		go s.serve(stream)
	}
}

// A result is what a request yields.
type result struct {
	process   Running
	files     []*os.File
	abilities Abilities
	usage     Usage
	ports     []uint16
}

func (s *server) serve(stream *yamux.Stream) {
	defer stream.Close()
	res, err := s.perform(stream)
	if err == nil {
		err = SendFiles(s.files, res.files)
		CloseFiles(res.files)
	}
	rep := reply{Abilities: res.abilities, Usage: res.usage, Ports: res.ports}
	if err != nil {
		rep = reply{Error: shorten(err.Error()), Hint: shorten(hint.Of(err))}
		for kind, failure := range failures() {
			if errors.Is(err, failure) {
				rep.Kind = kind
			}
		}
	}
	// A write fails only when the link is gone, and then Serve returns.
	_ = send(stream, rep)
	if err != nil || res.process == nil {
		return
	}
	go func() { _, _ = io.Copy(res.process, stream) }()
	res.process.Follow(func(event Event) { _ = sendEvent(stream, event) })
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, stream.StreamID())
}

// shorten keeps a reply within MaxOutput, however its text is escaped.
func shorten(s string) string {
	return s[:min(len(s), MaxOutput/16)]
}

func (s *server) perform(stream *yamux.Stream) (res result, err error) {
	req, err := receive[request](stream, maxRequest)
	if err != nil {
		return res, err
	}
	if req.Version != Version {
		return res, hint.With(
			fmt.Errorf("the guest speaks version %d of the link, and the host version %d", Version, req.Version),
			"use the same build of paddock on both sides")
	}
	req = req.recode(narrow)
	files, err := ReceiveFiles(s.files, req.Files)
	if err != nil {
		return res, err
	}
	switch req.Op {
	case opSetup:
		res.files, res.abilities, err = s.guest.Setup(req.Setup, files)
	case opStart:
		defer CloseFiles(files)
		if res.process, err = s.guest.Start(req.Command, files); err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.running[stream.StreamID()] = res.process
		}
	case opHold:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held = append(s.held, files...)
	case opListen:
		res.files = make([]*os.File, 1)
		res.files[0], err = s.guest.Listen(req.Address)
	case opDial:
		res.files = make([]*os.File, 1)
		res.files[0], err = s.guest.Dial(req.Port)
	case opCover:
		err = s.guest.Cover(req.Covered.Target, req.Covered.Covers)
	case opSignal, opResize:
		err = s.control(req)
	case opUsage:
		res.usage, err = s.guest.Usage()
	case opPorts:
		res.ports, err = s.guest.AwaitPorts(req.Ports)
	case opPause:
		err = s.guest.Pause()
	case opResume:
		err = s.guest.Resume()
	case opShutdown:
		err = s.guest.Shutdown(req.Grace)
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
