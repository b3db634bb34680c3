package guest

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/capture"
	"github.com/paddock-sandbox/paddock/internal/guest/confine"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/rootfs"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Main takes over the process if it was started as a part of a sandbox, and otherwise returns at once.
func Main() {
	if len(os.Args) > 2 && os.Args[1] == Name && (os.Args[2] == Able || os.Args[2] == Powerless) {
		exit(serveUnderBubblewrap(os.Args[2], os.Args[3:]))
	}
	switch os.Args[0] {
	case Name:
		exit(serve(func() (protocol.Conn, error) { return protocol.FromSockets(streamFD, filesFD) }))
	case leaderName, enterName:
		l, extra, ok := unwrap(os.Args, os.Environ())
		switch {
		case !ok:
			os.Exit(complain(errors.New(os.Args[0] + " is started only by the guest")))
		case os.Args[0] == leaderName:
			os.Exit(lead(l, extra[0]))
		}
		os.Exit(enter(l, extra))
	}
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// ServeStdio makes the calling process, which must be process 1, the guest of the host on its standard input and output.
func ServeStdio() error {
	return serve(func() (protocol.Conn, error) {
		stream, err := takeStdio()
		return protocol.Conn{Stream: stream}, err
	})
}

// ServeEach makes the calling process, which must be process 1, the guest of one host after another. It returns when next fails.
func ServeEach(next func() (io.ReadWriteCloser, error)) error {
	g, err := newGuest(capture.Start)
	if err != nil {
		return err
	}
	return protocol.ServeEach(next, g)
}

type guest struct {
	*children
	listeners
	copies
	network func() (capture.Sockets, error)
	// given is the tree of a guest that cannot build one.
	given *rootfs.Given

	// These are set by Setup, which the host waits for.
	tree   *rootfs.Tree
	thread *confine.Thread
	groups []*os.File
}

func serve(connect func() (protocol.Conn, error)) error {
	g, err := newGuest(capture.Start)
	if err != nil {
		return err
	}
	conn, err := connect()
	if err != nil {
		return err
	}
	return protocol.Serve(conn, g)
}

func newGuest(network func() (capture.Sockets, error)) (*guest, error) {
	// Anywhere else, the guest would rearrange the host's mounts and signal its processes.
	if os.Getpid() != 1 {
		return nil, errors.New("the guest runs only as process 1 of a sandbox")
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("shutting debuggers out of the guest: %w", err)
	}
	shield()
	g := &guest{children: newChildren(), network: sync.OnceValues(network)}
	// This does not need the host's word, so it overlaps the host's work.
	go g.network() //nolint:errcheck // Setup reports it
	return g, nil
}

// shield keeps a stray `pkill` inside from ending the sandbox. The kernel spares process 1 the signals
// that it has no handler for, so Go's are taken away. Package signal cannot do that.
func shield() {
	var byDefault struct{ handler, flags, restorer, mask uint64 }
	for _, s := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(&byDefault)), 0, unsafe.Sizeof(byDefault.mask), 0, 0)
	}
}

func (g *guest) Setup(setup protocol.Setup, groups []*os.File) ([]*os.File, protocol.Abilities, error) {
	if setup.User != nil {
		if err := confine.Become(setup.User.UID, setup.User.GID); err != nil {
			return nil, protocol.Abilities{}, fmt.Errorf("%w: %w", protocol.ErrPowerless, err)
		}
	}
	g.thread, g.groups = confine.Start(setup.Nested, setup.Powers), groups
	sockets, err := g.build(setup)
	abilities := protocol.Abilities{Landlock: confine.LandlockABI(), Unlent: setup.LoanPaths()}
	if g.tree != nil {
		abilities.Unlent = g.tree.Unlent(setup)
	}
	if err == nil && setup.Root != nil {
		abilities.Env = g.tree.Env()
	}
	if sockets.Uncaptured != nil {
		abilities.Uncaptured = sockets.Uncaptured.Error()
	}
	return []*os.File{sockets.TCP, sockets.DNS}, abilities, err
}

func (g *guest) build(setup protocol.Setup) (sockets capture.Sockets, err error) {
	// This covers the link, and whatever the user's shell left open in paddock.
	if err := unix.CloseRange(streamFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return sockets, msg.WithHint(fmt.Errorf("%w: close_range: %w", protocol.ErrUnsupported, err), "paddock needs Linux 5.12 or later")
	}
	if g.given != nil {
		if sockets, err = g.network(); err != nil {
			return sockets, err
		}
		return sockets, g.thread.Restrict(g.given.Placed())
	}
	if err := unix.Sethostname([]byte(setup.Hostname)); err != nil {
		return sockets, fmt.Errorf("%w: setting the host name: %w", protocol.ErrPowerless, err)
	}
	if g.tree, err = rootfs.Build(setup); err != nil {
		return sockets, err
	}
	// The network's settings are written through the host's /proc, which Enter takes away.
	if sockets, err = g.network(); err != nil {
		return sockets, err
	}
	if err := g.tree.Enter(); err != nil {
		return sockets, fmt.Errorf("entering the sandbox's tree: %w", err)
	}
	if err := g.tree.Maintain(); err != nil {
		return sockets, err
	}
	if err := g.thread.Restrict(g.tree.Placed()); err != nil {
		return sockets, err
	}
	if mover := g.tree.NewMover(); mover != nil {
		// If this fails, the loans are as busy as any mount point, and all else works.
		_ = g.thread.InterceptRenames(mover.Handle)
	}
	return sockets, nil
}

func (g *guest) Refresh() error {
	if g.tree == nil {
		return nil // nothing is lent
	}
	return g.tree.Refresh()
}

func (g *guest) CopyUp(loan, dir string) error {
	if g.tree == nil {
		return errors.New("nothing is lent")
	}
	return g.tree.CopyUp(loan, dir)
}
