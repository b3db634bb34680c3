package guest

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/capture"
	"github.com/paddock-sandbox/paddock/internal/guest/confine"
	"github.com/paddock-sandbox/paddock/internal/guest/rootfs"
	"github.com/paddock-sandbox/paddock/internal/link"
)

// Main takes over the process if it was started as a part of a sandbox, and otherwise returns at once.
func Main() {
	switch os.Args[0] {
	case Name:
		if err := serve(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	case leaderName:
		os.Exit(lead(os.Args[1:], os.Environ()))
	}
}

type guest struct {
	*children
	network func() (capture.Sockets, error)
	shield  func()
}

func serve() error {
	// Anywhere else, the guest would rearrange the host's mounts and signal its processes.
	if os.Getpid() != 1 {
		return errors.New("the guest runs only as process 1 of a sandbox")
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("shutting debuggers out of the guest: %w", err)
	}
	// This covers the link, and whatever the user's shell left open in paddock.
	if err := unix.CloseRange(streamFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("closing inherited descriptors (paddock needs Linux 5.12 or later): %w", err)
	}
	conn, err := link.FromSockets(streamFD, filesFD)
	if err != nil {
		return err
	}
	g := &guest{children: newChildren(confine.Start()), network: sync.OnceValues(capture.Start), shield: sync.OnceFunc(shield)}
	// Neither needs the host's word, so they overlap its work.
	go g.network() //nolint:errcheck // Setup reports it
	go g.shield()
	return link.Serve(conn, g)
}

// shield keeps a stray `pkill` inside from ending the sandbox. The kernel spares process 1
// only the signals that it has no handler for, and Go has one for each of these.
func shield() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT)
}

func (g *guest) Setup(setup link.Setup) ([]*os.File, error) {
	if err := unix.Sethostname([]byte(setup.Hostname)); err != nil {
		return nil, fmt.Errorf("%w: setting the host name: %w", link.ErrPowerless, err)
	}
	tree, err := rootfs.Build(setup.Mounts)
	if err != nil {
		return nil, err
	}
	// The network's settings are written through the host's /proc, which Enter takes away.
	sockets, err := g.network()
	if err != nil {
		return nil, err
	}
	if err := tree.Enter(); err != nil {
		return nil, fmt.Errorf("entering the sandbox's tree: %w", err)
	}
	if err := g.thread.Restrict(tree.Placed()); err != nil {
		return nil, err
	}
	g.shield()
	return []*os.File{sockets.Captured, sockets.DNS}, nil
}
