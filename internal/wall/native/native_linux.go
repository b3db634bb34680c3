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

// An enclosure is a guest that runs in its own namespaces.
type enclosure struct {
	*local.Process
	// imageRoot is nil if the sandbox uses the host's system directories and no image.
	imageRoot *imageRoot
}

var _ wall.Adapter = (*enclosure)(nil)

// Start starts the guest, and then opens the image if the sandbox has one.
func (Wall) Start(ctx context.Context, opts wall.StartOptions) (wall.Enclosure, error) {
	onImage := opts.Spec.OnImage()
	e, err := spawn(onImage)
	if err != nil {
		return nil, err
	}
	if onImage {
		if e.imageRoot, err = openImageRoot(ctx, opts); err != nil {
			return nil, errors.Join(err, e.Link().Stream.Close(), e.Link().Files.Close(), e.Destroy(false))
		}
	}
	return e, nil
}

// spawn starts the guest in new namespaces, in which only the current user is mapped. If asRoot is true, that user has
// id 0 inside.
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
		// Exec clears the capabilities of every user but root, unless they are ambient.
		AmbientCaps: slices.Collect(maps.Values(local.Capabilities())),
	})
	if _, refused := errors.AsType[local.ForkError](err); refused {
		return nil, diagnose(fmt.Errorf("the kernel refuses new namespaces: %w", err))
	}
	if err != nil {
		return nil, err
	}
	return &enclosure{Process: process}, nil
}

func (e *enclosure) Explain(err error) error {
	if errors.Is(err, protocol.ErrNoPrivileges) {
		return diagnose(err)
	}
	return e.Process.Explain(err)
}

func (e *enclosure) Destroy(wait bool) error {
	if e.imageRoot != nil {
		defer e.imageRoot.close()
	}
	return e.Process.Destroy(wait)
}
