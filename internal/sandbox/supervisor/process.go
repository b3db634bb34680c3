package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/store"
)

const (
	// name is the argv[0] under which the paddock binary is a supervisor.
	name = "paddock-supervisor"

	lockFile   = "supervisor.lock"
	socketFile = "supervisor.sock"
	// errorsFile gets the supervisor's stderr, which is empty unless it crashed.
	errorsFile = "supervisor.err"

	lockFD     = 3
	listenerFD = 4
)

var errHeld = errors.New("the lock is held")

// takeLock returns the sandbox's lock, or errHeld. Closing it lets go.
func takeLock(box store.Sandbox, how int) (*os.File, error) {
	path := filepath.Join(box.Dir, lockFile)
	lock, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(lock.Fd()), how|unix.LOCK_NB)
	if err == nil {
		// Destroy removes the file while it holds the lock.
		held, _ := lock.Stat()
		if present, _ := os.Stat(path); os.SameFile(held, present) {
			return lock, nil
		}
	}
	lock.Close()
	if err == nil || errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errHeld
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// held reports whether the sandbox has a supervisor, or is about to.
func held(box store.Sandbox) bool {
	lock, err := takeLock(box, unix.LOCK_SH)
	if err == nil {
		lock.Close()
	}
	return errors.Is(err, errHeld)
}

// atSocket calls use with an address of the socket that is short enough, however deep the state directory is.
func atSocket[T *net.UnixConn | *net.UnixListener](box store.Sandbox, use func(*net.UnixAddr) (T, error)) (T, error) {
	dir, err := os.Open(box.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	short, release, err := shortName(dir)
	if err != nil {
		return nil, err
	}
	defer release()
	return use(&net.UnixAddr{Net: "unix", Name: filepath.Join(short, socketFile)})
}

func dial(box store.Sandbox) (*net.UnixConn, error) {
	return atSocket(box, func(address *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix("unix", nil, address) })
}

// spawn starts a supervisor, unless another holds the lock, and returns the first connection in its queue.
func spawn(st store.Store, box store.Sandbox) (*net.UnixConn, error) {
	lock, err := takeLock(box, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	socket := filepath.Join(box.Dir, socketFile)
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := atSocket(box, func(address *net.UnixAddr) (*net.UnixListener, error) { return net.ListenUnix("unix", address) })
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, err
	}
	listening, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer listening.Close()
	first, err := dial(box)
	if err != nil {
		return nil, err
	}
	if err := startProcess(st, box, lock, listening); err != nil {
		first.Close()
		return nil, err
	}
	return first, nil
}

// startProcess gives the supervisor none of the user's environment: that comes with each request.
func startProcess(st store.Store, box store.Sandbox, lock, listener *os.File) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding paddock's own binary: %w", err)
	}
	stderr, err := os.OpenFile(filepath.Join(box.Dir, errorsFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer stderr.Close()
	// A descriptor that the user's shell left open, such as a pipe or a lock, would stay so for the supervisor's life.
	keepDescriptors()
	cmd := &exec.Cmd{
		Path: self, Args: []string{name, box.ID.String(), st.State, st.Config, st.Cache}, Dir: "/", Env: []string{},
		Stderr: stderr, ExtraFiles: []*os.File{lockFD - 3: lock, listenerFD - 3: listener},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // its clients hear of its end
	return nil
}
