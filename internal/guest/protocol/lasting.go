package protocol

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

// ErrEnded reports a command whose end an earlier link was told of.
var ErrEnded = errors.New("the command has ended")

// Rejoin takes up a command that was started with this Key over an earlier link to the same guest.
func (c *Client) Rejoin(ctx context.Context, key int) (*Process, error) {
	return c.Start(ctx, Command{Key: key}, nil)
}

// ServeEach answers one link after another, as for a machine that is saved and restored. Each host sends a
// Setup, but only the first is built. Commands run on, and their connections to the host are reset.
func ServeEach(next func() (io.ReadWriteCloser, error), guest Guest) error {
	l := &lasting{Guest: guest, kept: map[int]*kept{}, sockets: map[string]bool{}}
	for {
		stream, err := next()
		if err != nil {
			return err
		}
		over := make(chan struct{})
		_ = Serve(Conn{Stream: stream}, visit{l, over}) // an old link ends at any point
		close(over)
	}
}

// lasting is what one link leaves to the next.
type lasting struct {
	Guest

	mu        sync.Mutex
	network   []*os.File
	abilities Abilities
	kept      map[int]*kept
	// sockets has the paths that hosts have listened at.
	sockets map[string]bool
}

// kept is a command with a Key. Its events wait while there is no link.
type kept struct {
	Running
	events chan Event
}

// A visit is the guest as one link sees it.
type visit struct {
	*lasting
	over <-chan struct{}
}

func (l *lasting) Setup(setup Setup, groups []*os.File) (files []*os.File, _ Abilities, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.network == nil {
		if files, l.abilities, err = l.Guest.Setup(setup, groups); err != nil {
			return nil, l.abilities, err
		}
		l.network, files = files, nil
	}
	for path := range l.sockets {
		os.Remove(path)
	}
	for _, socket := range l.network {
		file, err := duplicate(socket)
		if err != nil {
			CloseFiles(files)
			return nil, l.abilities, err
		}
		files = append(files, file)
	}
	return files, l.abilities, nil
}

func (l *lasting) Listen(address Address) (*os.File, error) {
	if address.Network == "unix" {
		l.mu.Lock()
		l.sockets[address.Address] = true
		l.mu.Unlock()
	}
	return l.Guest.Listen(address)
}

func (v visit) Start(cmd Command, pipes []*os.File) (Running, error) {
	if cmd.Key == 0 {
		return v.Guest.Start(cmd, pipes)
	}
	k := &kept{events: make(chan Event)}
	if len(cmd.Argv) > 0 {
		var err error
		if k.Running, err = v.Guest.Start(cmd, pipes); err != nil {
			return nil, err
		}
		go k.Follow(func(event Event) {
			event.Output = bytes.Clone(event.Output)
			k.events <- event
		})
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if k.Running != nil {
		v.kept[cmd.Key] = k
	} else if k = v.kept[cmd.Key]; k == nil {
		return nil, ErrEnded
	}
	return following{k, v, cmd.Key}, nil
}

// following is a kept command as one link sees it.
type following struct {
	*kept
	visit visit
	key   int
}

func (f following) Follow(report func(Event)) {
	for {
		select {
		case <-f.visit.over:
			return
		case event := <-f.events:
			if report(event); event.Exit != nil {
				f.visit.mu.Lock()
				defer f.visit.mu.Unlock()
				delete(f.visit.kept, f.key)
				return
			}
		}
	}
}
