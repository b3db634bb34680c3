package pod

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/reconnect"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// namespaces are those that the guest gets. Its network namespace has no device but lo, whatever the pod itself can
// reach.
const namespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// terminationDelay keeps a pod alive after SIGTERM for long enough that the host can ask the cluster for the reason.
const terminationDelay = 3 * time.Second

// An initProcess is the state of the container's process 1.
type initProcess struct {
	stream *reconnect.Stream
	guest  *os.Process
	// stopping is set once the guest is meant to exit.
	stopping atomic.Bool
	// guestDone is closed once the guest has exited.
	guestDone chan struct{}
	// failed receives an error if the guest exits unexpectedly.
	failed chan error
	// lastFetch is when a fetch last sent data, in Unix nanoseconds.
	lastFetch atomic.Int64
}

// runInit is process 1 of the container. If it returns an error, the cluster records the reason and restarts the
// container. The restarted process has no guest, but the Copies can still be fetched.
func runInit(lingerText, uidText, gidText string) error {
	linger, lingerErr := time.ParseDuration(lingerText)
	uid, uidErr := strconv.Atoi(uidText)
	gid, gidErr := strconv.Atoi(gidText)
	if err := cmp.Or(lingerErr, uidErr, gidErr); err != nil {
		return err
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	proc := &initProcess{stream: reconnect.New(HeartbeatInterval(linger)), guestDone: make(chan struct{}), failed: make(chan error, 1)}
	// The socket exists already only if the container has restarted.
	restarted := os.Remove(socketPath) == nil
	listener, err := net.Listen("unix", socketPath)
	if err != nil {
		return err
	}
	if restarted {
		proc.stopping.Store(true)
		close(proc.guestDone)
	} else {
		if err := cmp.Or(os.Chmod(socketPath, 0o600), makeDirs(uid, gid)); err != nil {
			return err
		}
		if err := proc.startGuest(); err != nil {
			return err
		}
	}
	go proc.accept(listener)
	for tick := time.Tick(HeartbeatInterval(linger)); ; {
		select {
		case err := <-proc.failed:
			return err
		case <-terminated:
			if !proc.stopping.Load() {
				proc.stopGuest()
				time.Sleep(terminationDelay)
			}
			return nil
		case <-tick:
			if time.Since(proc.stream.LastHeard()) > linger && time.Since(time.Unix(0, proc.lastFetch.Load())) > linger {
				return nil
			}
		}
	}
}

func makeDirs(uid, gid int) error {
	return cmp.Or(os.Mkdir(Copies, 0o755), os.Chown(Copies, uid, gid), os.Mkdir(Layer, 0o755), os.Chown(Layer, uid, gid))
}

// imageVariables returns the container's environment without the variables that the cluster and the shell have added.
func imageVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "KUBERNETES_SERVICE_") || strings.HasPrefix(name, "KUBERNETES_PORT") ||
			slices.Contains([]string{"HOSTNAME", "PWD", "OLDPWD", "SHLVL", "_"}, name)
	})
}

// startGuest starts the guest, and copies between its standard streams and the link.
func (p *initProcess) startGuest() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
	defer theirs.Close()
	cmd := exec.Command(Program, roleName, "guest")
	cmd.Env = imageVariables()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("the pod may not make namespaces: %w", err)
	}
	p.guest = cmd.Process
	// The wrapper structs hide the file's WriteTo and ReadFrom, so that io.CopyBuffer uses the large buffers.
	go func() { _, _ = io.CopyBuffer(p.stream, struct{ io.Reader }{ours}, make([]byte, 128<<10)) }()
	go func() {
		if _, err := io.CopyBuffer(struct{ io.Writer }{ours}, p.stream, make([]byte, 128<<10)); !errors.Is(err, unix.EPIPE) {
			p.stopGuest()
		}
	}()
	go func() {
		defer close(p.guestDone)
		err := cmd.Wait()
		if !p.stopping.Load() {
			p.failed <- fmt.Errorf("the guest has ended: %w", cmp.Or(err, io.EOF))
		}
	}()
	return nil
}

// stopGuest kills the guest, and with it every command, and waits for it to exit.
func (p *initProcess) stopGuest() {
	p.stopping.Store(true)
	if p.guest != nil {
		_ = p.guest.Kill() // The guest may already have exited.
	}
	p.stream.Fail(net.ErrClosed)
	<-p.guestDone
}

func (p *initProcess) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(time.Second) // The container is out of descriptors or memory.
			continue
		}
		go p.serve(conn)
	}
}

// serve handles the connection of one exec, whose first line is its Purpose.
func (p *initProcess) serve(conn net.Conn) {
	defer conn.Close()
	var purpose Purpose
	if _, err := fmt.Fscanln(conn, &purpose); err != nil {
		return
	}
	switch {
	case purpose == Fetch:
		p.stopGuest()
		server, err := replica.NewServer(Copies)
		if err != nil {
			return
		}
		fmt.Fprintln(conn, Ready)
		_ = server.Serve(fetchConn{conn, &p.lastFetch}) // After an error, the host sees a broken stream.
	case p.stopping.Load():
		fmt.Fprintln(conn, GuestEnded)
	default:
		fmt.Fprintln(conn, Ready)
		_ = p.stream.Run(conn) // After an error, the host reconnects or the pod times out.
	}
}

// A fetchConn records the time of each write, which keeps the pod alive while a fetch makes progress.
type fetchConn struct {
	io.ReadWriter
	lastWrite *atomic.Int64
}

func (f fetchConn) Write(data []byte) (int, error) {
	f.lastWrite.Store(time.Now().UnixNano())
	return f.ReadWriter.Write(data)
}
