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

// The guest's network namespace has no device but lo, whatever the pod can reach.
const namespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// noticePeriod keeps a pod that is told to end long enough for the host to ask the cluster why.
const noticePeriod = 3 * time.Second

type keeper struct {
	stream *reconnect.Stream
	guest  *os.Process
	// dismissed is set once the guest is meant to end, and gone closed once it has.
	dismissed atomic.Bool
	gone      chan struct{}
	failed    chan error

	fetched atomic.Int64 // when a fetch was last heard, in Unix nanoseconds
}

// keep is process 1 of the container. An error restarts it, so that the cluster records a reason and the Copies can still be fetched.
func keep(lingerText, uidText, gidText string) error {
	linger, lingerErr := time.ParseDuration(lingerText)
	uid, uidErr := strconv.Atoi(uidText)
	gid, gidErr := strconv.Atoi(gidText)
	if err := cmp.Or(lingerErr, uidErr, gidErr); err != nil {
		return err
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	k := &keeper{stream: reconnect.New(Beat(linger)), gone: make(chan struct{}), failed: make(chan error, 1)}
	restarted := os.Remove(socketPath) == nil
	listener, err := net.Listen("unix", socketPath)
	if err != nil {
		return err
	}
	if restarted {
		k.dismissed.Store(true)
		close(k.gone)
	} else if err := cmp.Or(os.Chmod(socketPath, 0o600), makeDirs(uid, gid)); err != nil {
		return err
	} else if err := k.startGuest(); err != nil {
		return err
	}
	go k.accept(listener)
	for tick := time.Tick(Beat(linger)); ; {
		select {
		case err := <-k.failed:
			return err
		case <-terminated:
			if !k.dismissed.Load() {
				k.dismiss()
				time.Sleep(noticePeriod)
			}
			return nil
		case <-tick:
			if time.Since(k.stream.Heard()) > linger && time.Since(time.Unix(0, k.fetched.Load())) > linger {
				return nil
			}
		}
	}
}

func makeDirs(uid, gid int) error {
	return cmp.Or(os.Mkdir(Copies, 0o755), os.Chown(Copies, uid, gid), os.Mkdir(Layer, 0o755), os.Chown(Layer, uid, gid))
}

// imageVariables returns the container's variables, less those of the cluster and of its shell.
func imageVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "KUBERNETES_SERVICE_") || strings.HasPrefix(name, "KUBERNETES_PORT") ||
			slices.Contains([]string{"HOSTNAME", "PWD", "OLDPWD", "SHLVL", "_"}, name)
	})
}

func (k *keeper) startGuest() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
	defer theirs.Close()
	cmd := exec.Command(Program, roleName, "guest")
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = imageVariables(), theirs, theirs, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("the pod may not make namespaces: %w", err)
	}
	k.guest = cmd.Process
	go func() { _, _ = io.CopyBuffer(k.stream, struct{ io.Reader }{ours}, make([]byte, 128<<10)) }()
	go func() {
		if _, err := io.CopyBuffer(struct{ io.Writer }{ours}, k.stream, make([]byte, 128<<10)); !errors.Is(err, unix.EPIPE) {
			k.dismiss()
		}
	}()
	go func() {
		defer close(k.gone)
		if err := cmd.Wait(); !k.dismissed.Load() {
			k.failed <- fmt.Errorf("the guest has ended: %w", cmp.Or(err, io.EOF))
		}
	}()
	return nil
}

// dismiss ends the guest, and with it every command.
func (k *keeper) dismiss() {
	if k.dismissed.Store(true); k.guest != nil {
		_ = k.guest.Kill() // it may have ended
	}
	k.stream.Fail(net.ErrClosed)
	<-k.gone
}

func (k *keeper) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(time.Second) // out of descriptors or memory
			continue
		}
		go k.serve(conn)
	}
}

func (k *keeper) serve(conn net.Conn) {
	defer conn.Close()
	var purpose Purpose
	if _, err := fmt.Fscanln(conn, &purpose); err != nil {
		return
	}
	switch {
	case purpose == Fetch:
		k.dismiss()
		server, err := replica.NewServer(Copies)
		if err != nil {
			return
		}
		fmt.Fprintln(conn, Ready)
		_ = server.Serve(fetch{conn, &k.fetched}) // the host finds the stream broken
	case k.dismissed.Load():
		fmt.Fprintln(conn, Over)
	default:
		fmt.Fprintln(conn, Ready)
		_ = k.stream.Carry(conn) // the host comes again, or stays away
	}
}

// A fetch keeps the pod alive while it moves.
type fetch struct {
	io.ReadWriter
	moved *atomic.Int64
}

func (f fetch) Write(data []byte) (int, error) {
	f.moved.Store(time.Now().UnixNano())
	return f.ReadWriter.Write(data)
}
