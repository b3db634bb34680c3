package protocol

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

// ErrEnded reports that a command has exited, and that its exit was delivered over an earlier link.
var ErrEnded = errors.New("the command has ended")

// Rejoin reattaches to the command that was started with this Key over an earlier link to the same guest.
func (c *Client) Rejoin(ctx context.Context, key int) (*Process, error) {
	return c.Start(ctx, Command{Key: key}, nil)
}

// ServeEach serves one link after another, for a virtual machine that is saved and restored. Each host sends a Setup,
// but only the first one builds the sandbox. Commands keep running between links, and their connections to the host are
// reset.
func ServeEach(next func() (io.ReadWriteCloser, error), guest Guest) error {
	persistent := &persistentGuest{Guest: guest, processes: map[int]*keptProcess{}, socketPaths: map[string]bool{}}
	for {
		stream, err := next()
		if err != nil {
			return err
		}
		done := make(chan struct{})
		_ = Serve(Conn{Stream: stream}, linkGuest{persistent, done}) // An old link can end at any point, so its error means nothing.
		close(done)
	}
}

// A persistentGuest is a Guest together with the state that passes from one link to the next.
type persistentGuest struct {
	Guest

	mu        sync.Mutex
	network   []*os.File
	abilities Abilities
	processes map[int]*keptProcess
	// socketPaths holds the paths of the Unix sockets that hosts have listened on.
	socketPaths map[string]bool
}

// A keptProcess is a command that has a Key. Its events wait while there is no link.
type keptProcess struct {
	Running
	events chan Event
}

// A linkGuest is the Guest that one link uses. done is closed when that link has ended.
type linkGuest struct {
	*persistentGuest
	done <-chan struct{}
}

// Setup builds the sandbox on the first call. Every call removes the Unix sockets of earlier hosts, and returns new
// descriptors for the same network sockets.
func (g *persistentGuest) Setup(setup Setup, cgroups []*os.File) ([]*os.File, Abilities, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.network == nil {
		network, abilities, err := g.Guest.Setup(setup, cgroups)
		if err != nil {
			return nil, abilities, err
		}
		g.network, g.abilities = network, abilities
	}
	for path := range g.socketPaths {
		os.Remove(path)
	}
	var files []*os.File
	for _, socket := range g.network {
		file, err := duplicate(socket)
		if err != nil {
			CloseFiles(files)
			return nil, g.abilities, err
		}
		files = append(files, file)
	}
	return files, g.abilities, nil
}

func (g *persistentGuest) Listen(address Address) (*os.File, error) {
	if address.Network == "unix" {
		g.mu.Lock()
		g.socketPaths[address.Address] = true
		g.mu.Unlock()
	}
	return g.Guest.Listen(address)
}

// Start starts a command, and keeps it for later links if it has a Key. A Key without arguments asks to rejoin such a
// command.
func (g linkGuest) Start(cmd Command, pipes []*os.File) (Running, error) {
	if cmd.Key == 0 {
		return g.Guest.Start(cmd, pipes)
	}
	if len(cmd.Argv) == 0 {
		return g.rejoin(cmd.Key)
	}
	running, err := g.Guest.Start(cmd, pipes)
	if err != nil {
		return nil, err
	}
	kept := &keptProcess{Running: running, events: make(chan Event)}
	go kept.Follow(func(event Event) {
		event.Output = bytes.Clone(event.Output)
		kept.events <- event
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.processes[cmd.Key] = kept
	return linkProcess{kept, g, cmd.Key}, nil
}

func (g linkGuest) rejoin(key int) (Running, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	kept := g.processes[key]
	if kept == nil {
		return nil, ErrEnded
	}
	return linkProcess{kept, g, key}, nil
}

// A linkProcess is a keptProcess as one link sees it.
type linkProcess struct {
	*keptProcess
	link linkGuest
	key  int
}

// Follow reports events until the command exits or the link ends.
func (p linkProcess) Follow(report func(Event)) {
	for {
		select {
		case <-p.link.done:
			return
		case event := <-p.events:
			report(event)
			if event.Exit != nil {
				p.link.mu.Lock()
				defer p.link.mu.Unlock()
				delete(p.link.processes, p.key)
				return
			}
		}
	}
}
