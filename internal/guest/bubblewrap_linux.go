package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/capture"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/rootfs"
)

// serveUnderBubblewrap finds out whether the guest can work in its mode, and if so says that with one byte ahead of the link.
func serveUnderBubblewrap(mode string, args []string) error {
	network := capture.Start
	if mode == Powerless {
		network = capture.OnLoopback
	}
	g, err := newGuest(network)
	if err != nil {
		return err
	}
	if mode == Powerless {
		g.given, err = accept(args)
	} else if err = unix.Sethostname([]byte(Name)); err != nil { // AppArmor leaves the capabilities, and refuses their use
		err = fmt.Errorf("%w: %w", protocol.ErrPowerless, err)
	}
	if err != nil {
		return err
	}
	if _, err := unix.Write(streamFD, []byte{0}); err != nil {
		return err
	}
	conn, err := protocol.FromSockets(streamFD, filesFD)
	if err != nil {
		return err
	}
	return protocol.Serve(conn, g)
}

// accept is given the descriptor of a list of what bubblewrap was told to build.
func accept(args []string) (*rootfs.Given, error) {
	if len(args) != 1 {
		return nil, errors.New("no list of mounts was given")
	}
	fd, err := strconv.ParseUint(args[0], 10, 31)
	if err != nil {
		return nil, err
	}
	list := os.NewFile(uintptr(fd), "mounts")
	defer list.Close()
	var expected []rootfs.Expected
	if err := json.NewDecoder(list).Decode(&expected); err != nil {
		return nil, fmt.Errorf("reading the list of mounts: %w", err)
	}
	return rootfs.Accept(expected, func(why error) {
		_ = signalAll(unix.SIGKILL) // the guest's end does that too, but later
		exit(why)
	})
}
