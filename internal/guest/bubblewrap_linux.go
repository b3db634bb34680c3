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

// serveUnderBubblewrap runs the guest in ModeBuild or ModePrebuilt. It first checks that the mode can work here,
// and tells the host so by sending one byte before the protocol starts.
func serveUnderBubblewrap(mode string, args []string) error {
	startNetwork := capture.Start
	if mode == ModePrebuilt {
		startNetwork = capture.StartUnprivileged
	}
	g, err := newGuest(startNetwork)
	if err != nil {
		return err
	}
	if mode == ModePrebuilt {
		g.prebuilt, err = verifyPrebuiltTree(args)
	} else {
		err = checkCapabilities()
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

// checkCapabilities makes a privileged system call. Reading the capability sets would not be enough, because AppArmor
// can leave them in place and still refuse their use.
func checkCapabilities() error {
	if err := unix.Sethostname([]byte(Name)); err != nil {
		return fmt.Errorf("%w: %w", protocol.ErrNoPrivileges, err)
	}
	return nil
}

// verifyPrebuiltTree checks the file tree that bubblewrap has built. The only argument is the number of a descriptor
// that holds a JSON list of the mounts that bubblewrap was told to make.
func verifyPrebuiltTree(args []string) (*rootfs.Prebuilt, error) {
	if len(args) != 1 {
		return nil, errors.New("no list of mounts was given")
	}
	fd, err := strconv.ParseUint(args[0], 10, 31)
	if err != nil {
		return nil, err
	}
	list := os.NewFile(uintptr(fd), "mounts")
	defer list.Close()
	var expected []rootfs.ExpectedMount
	if err := json.NewDecoder(list).Decode(&expected); err != nil {
		return nil, fmt.Errorf("reading the list of mounts: %w", err)
	}
	// The callback ends the sandbox if a guarded path later appears without its cover.
	return rootfs.Verify(expected, func(reason error) {
		_ = signalAll(unix.SIGKILL) // The guest's exit kills them too, but later.
		exit(reason)
	})
}
