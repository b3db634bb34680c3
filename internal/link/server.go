package link

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/hashicorp/yamux"

	"github.com/paddock-sandbox/paddock/internal/hint"
)

// Guest is what Serve drives. Its methods mirror those of Client.
type Guest interface {
	// Setup returns the sockets of a Network, in the order of its fields.
	Setup(Setup) ([]*os.File, error)
	Start(cmd Command, pipes []*os.File) (Running, error)
	Pause() error
	Resume() error
	Shutdown() error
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

func (s *server) serve(stream *yamux.Stream) {
	defer stream.Close()
	process, files, err := s.perform(stream)
	if err == nil {
		err = sendFiles(s.files, files)
	}
	closeFiles(files)
	rep := reply{Files: len(files)}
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
	if process == nil {
		return
	}
	go func() { _, _ = io.Copy(process, stream) }()
	process.Follow(func(event Event) { _ = sendEvent(stream, event) })
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, stream.StreamID())
}

// shorten keeps a reply within MaxOutput, however its text is escaped.
func shorten(s string) string {
	return s[:min(len(s), MaxOutput/16)]
}

func (s *server) perform(stream *yamux.Stream) (Running, []*os.File, error) {
	req, err := receive[request](stream, maxRequest)
	if err != nil {
		return nil, nil, err
	}
	if req.Version != Version {
		return nil, nil, hint.With(
			fmt.Errorf("the guest speaks version %d of the link, and the host version %d", Version, req.Version),
			"use the same build of paddock on both sides")
	}
	req = req.recode(narrow)
	pipes, err := receiveFiles(s.files, req.Files)
	if err != nil {
		return nil, nil, err
	}
	defer closeFiles(pipes)

	switch req.Op {
	case opSetup:
		files, err := s.guest.Setup(req.Setup)
		return nil, files, err
	case opStart:
		process, err := s.guest.Start(req.Command, pipes)
		if err != nil {
			return nil, nil, err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running[stream.StreamID()] = process
		return process, nil, nil
	case opSignal, opResize:
		return nil, nil, s.control(req)
	case opPause:
		return nil, nil, s.guest.Pause()
	case opResume:
		return nil, nil, s.guest.Resume()
	case opShutdown:
		return nil, nil, s.guest.Shutdown()
	}
	return nil, nil, fmt.Errorf("unknown request %q", req.Op)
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
	signal, ok := Signals()[req.Signal]
	if !ok {
		return fmt.Errorf("unknown signal %q", req.Signal)
	}
	return process.Signal(signal)
}
