package native

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/local"
)

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

type enclosure struct {
	*local.Process
	// system is nil on the host's own.
	system *system
}

// Start starts a guest.
func (Wall) Start(ctx context.Context, site wall.Site) (wall.Enclosure, error) {
	onImage := site.Spec.OnImage()
	e, err := spawn(onImage)
	if err != nil {
		return nil, err
	}
	if onImage {
		if e.system, err = openSystem(ctx, site); err != nil {
			return nil, errors.Join(err, e.Link().Stream.Close(), e.Link().Files.Close(), e.Destroy(false))
		}
	}
	return e, nil
}

// spawn starts the guest in new namespaces, which have the user as their only one. With asRoot that user is called root there.
func spawn(asRoot bool) (*enclosure, error) {
	uid, gid := os.Geteuid(), os.Getegid()
	innerUID, innerGID := uid, gid
	if asRoot {
		innerUID, innerGID = 0, 0
	}
	process, err := local.Start("/proc/self/exe", []string{guest.Name}, nil, syscall.SysProcAttr{
		Cloneflags:  namespaces,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: innerUID, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: innerGID, HostID: gid, Size: 1}},
		// Exec clears the capabilities of any user but root.
		AmbientCaps: slices.Collect(maps.Values(local.Capabilities())),
	})
	if _, refused := errors.AsType[local.ForkError](err); refused {
		return nil, diagnose(fmt.Errorf("the kernel refuses new namespaces: %w", err))
	} else if err != nil {
		return nil, err
	}
	return &enclosure{Process: process}, nil
}

func (e *enclosure) Explain(err error) error {
	if errors.Is(err, protocol.ErrPowerless) {
		return diagnose(err)
	}
	return e.Process.Explain(err)
}

func (e *enclosure) Destroy(wait bool) error {
	if e.system != nil {
		defer e.system.close()
	}
	return e.Process.Destroy(wait)
}
