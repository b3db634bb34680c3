package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// maxLastWords bounds what is read of a guest's own error output.
const maxLastWords = 512

type enclosure struct {
	conn   link.Conn
	pid    int
	stderr *os.File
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
			return nil, errors.Join(err, e.conn.Stream.Close(), e.conn.Files.Close(), e.Destroy(false))
		}
	}
	return e, nil
}

// spawn starts the guest in new namespaces, which have the user as their only one. With asRoot that user is called root there.
func spawn(asRoot bool) (*enclosure, error) {
	var ours, theirs [3]int // the guest's stderr, and the two parts of the link
	for i, kind := range []int{unix.SOCK_STREAM, unix.SOCK_STREAM, unix.SOCK_SEQPACKET} {
		pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			closeAll(ours[:i])
			return nil, fmt.Errorf("making the link: %w", err)
		}
		ours[i], theirs[i] = pair[0], pair[1]
		defer unix.Close(theirs[i])
	}
	uid, gid := os.Geteuid(), os.Getegid()
	innerUID, innerGID := uid, gid
	if asRoot {
		innerUID, innerGID = 0, 0
	}
	stderr := uintptr(theirs[0])
	// The guest gets none of the user's environment or streams, and needs few threads on any machine.
	pid, err := syscall.ForkExec("/proc/self/exe", []string{guest.Name}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=2"},
		Files: []uintptr{stderr, stderr, stderr, uintptr(theirs[1]), uintptr(theirs[2])},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  namespaces,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: innerUID, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: innerGID, HostID: gid, Size: 1}},
			// Exec clears the capabilities of any user but root. These count only in the new namespaces.
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETPCAP, unix.CAP_DAC_OVERRIDE},
			Setsid:      true,
		},
	})
	if err != nil {
		closeAll(ours[:])
		return nil, diagnose(fmt.Errorf("the kernel refuses new namespaces: %w", err))
	}
	e := &enclosure{pid: pid, stderr: os.NewFile(uintptr(ours[0]), "guest")}
	if e.conn, err = link.FromSockets(ours[1], ours[2]); err != nil {
		return nil, errors.Join(err, e.Destroy(true))
	}
	return e, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

func (e *enclosure) Link() link.Conn { return e.conn }

func (e *enclosure) Explain(err error) error {
	switch {
	case errors.Is(err, link.ErrPowerless):
		return diagnose(err)
	case errors.Is(err, link.ErrUnsupported):
		return fmt.Errorf("%w: %w", wall.ErrUnavailable, err)
	case errors.Is(err, link.ErrLost):
		_ = e.stderr.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		words, _ := io.ReadAll(io.LimitReader(e.stderr, maxLastWords))
		if line, _, _ := strings.Cut(string(words), "\n"); line != "" {
			err = fmt.Errorf("%w; the guest said: %s", err, text.Escape(line))
		}
		return hint.With(err, "if nobody killed "+guest.Name+", look for a lack of memory in the kernel's log")
	}
	return err
}

// Destroy kills by id, which cannot pass to another process before the guest is reaped, here.
// Waiting takes long, as the guest's end includes the kernel's clearing of the namespaces.
func (e *enclosure) Destroy(wait bool) error {
	e.stderr.Close()
	err := unix.Kill(e.pid, unix.SIGKILL)
	if e.system != nil {
		defer e.system.close()
	}
	reap := func() {
		for {
			if _, err := unix.Wait4(e.pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}
	if wait {
		reap()
	} else {
		go reap()
	}
	return err
}
