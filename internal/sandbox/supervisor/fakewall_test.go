package supervisor

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// A fakeWall starts guests that speak the real link from within the test, and run no program.
type fakeWall struct {
	// beforeStart, if set, can hold up a start or fail it.
	beforeStart func(context.Context) error
	// commands gets the name of each command as it starts.
	commands chan string

	mu     sync.Mutex
	guests []*fakeGuest
}

func (w *fakeWall) Start(ctx context.Context, _ wall.StartOptions) (wall.Enclosure, error) {
	if w.beforeStart != nil {
		if err := w.beforeStart(ctx); err != nil {
			return nil, err
		}
	}
	g := &fakeGuest{commands: w.commands, gone: make(chan struct{})}
	g.hostEnd, g.guestEnd = net.Pipe()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.guests = append(w.guests, g)
	go func() {
		defer close(g.gone)
		_ = protocol.Serve(protocol.Conn{Stream: g.guestEnd}, g) // the host sees how the link ends
		g.killAll()
	}()
	return g, nil
}

func (w *fakeWall) started() []*fakeGuest {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.guests
}

// A fakeGuest is both the enclosure and what runs in it. Its command "true" exits at once, and any other waits for a signal.
type fakeGuest struct {
	protocol.Guest    // what is not defined below is never asked for
	hostEnd, guestEnd net.Conn
	commands          chan<- string
	gone              chan struct{}

	mu       sync.Mutex
	shutDown bool
	// startedLate says that a command came after the host had asked for all to be killed.
	startedLate bool
	processes   []fakeProcess
}

func (g *fakeGuest) Link() protocol.Conn     { return protocol.Conn{Stream: g.hostEnd} }
func (g *fakeGuest) Explain(err error) error { return err }

func (g *fakeGuest) Destroy(bool) error {
	g.die()
	return nil
}

func (g *fakeGuest) die() {
	g.guestEnd.Close()
	<-g.gone
}

// Setup returns two sockets on loopback, to which nothing connects.
func (g *fakeGuest) Setup(protocol.Setup, []*os.File) ([]*os.File, protocol.Abilities, error) {
	loopback := net.IPv4(127, 0, 0, 1)
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback})
	if err != nil {
		return nil, protocol.Abilities{}, err
	}
	defer tcp.Close()
	udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback})
	if err != nil {
		return nil, protocol.Abilities{}, err
	}
	defer udp.Close()
	tcpFile, tcpErr := tcp.File()
	udpFile, udpErr := udp.File()
	return []*os.File{tcpFile, udpFile}, protocol.Abilities{}, errors.Join(tcpErr, udpErr)
}

func (g *fakeGuest) Start(cmd protocol.Command, _ []*os.File) (protocol.Running, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// The real guest would start it.
	g.startedLate = g.startedLate || g.shutDown
	p := fakeProcess{exit: make(chan uint8, 1)}
	if cmd.Argv[0] == "true" {
		p.exit <- 0
	}
	g.processes = append(g.processes, p)
	g.commands <- cmd.Argv[0]
	return p, nil
}

func (g *fakeGuest) Shutdown(time.Duration) error {
	g.mu.Lock()
	g.shutDown = true
	g.mu.Unlock()
	g.killAll()
	return nil
}

func (g *fakeGuest) Usage() (protocol.Usage, error) { return protocol.Usage{}, nil }

func (g *fakeGuest) killAll() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.processes {
		_ = p.Signal(syscall.SIGTERM)
	}
}

type fakeProcess struct {
	protocol.Running
	exit chan uint8
}

func (p fakeProcess) Signal(signal syscall.Signal) error {
	if signal == syscall.SIGCONT {
		return nil
	}
	select {
	case p.exit <- 128 + uint8(signal):
	default:
	}
	return nil
}

func (p fakeProcess) Follow(report func(protocol.Event)) { report(protocol.Event{Exit: new(<-p.exit)}) }
