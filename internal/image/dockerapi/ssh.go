package dockerapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// sshExitTimeout is how long to wait for ssh to exit and explain itself after its stream has ended.
const sshExitTimeout = time.Second

// An sshRoute reaches an engine as Docker's command line does. Each connection runs the user's own ssh, which runs
// `docker system dial-stdio` on the remote machine.
type sshRoute struct {
	host host.Host
	args []string
	// environ lets another process find the same ssh program, and not one that a sandbox has written.
	environ []string
}

func newSSHRoute(h host.Host, address string) (*sshRoute, error) {
	args, ok := sshArguments(address)
	if !ok {
		return nil, msg.WithHint(fmt.Errorf("%s is not an engine's address", msg.Escape(address)), "write ssh://[USER@]HOST[:PORT][/SOCKET]")
	}
	if h.Behind != nil {
		h = *h.Behind
	}
	cmd, err := h.Command(context.Background(), "ssh")
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("reaching %s: %w", msg.Escape(address), err), "install ssh, outside the workspace")
	}
	path := filepath.Dir(cmd.Path) + ":" + host.Host{Environ: cmd.Env}.Getenv("PATH")
	return &sshRoute{host: h, args: args, environ: append(cmd.Env, "PATH="+path)}, nil
}

// sshArguments returns the arguments of ssh for an address. It refuses an address in which ssh or the remote shell
// could find an option or a command.
func sshArguments(address string) (args []string, ok bool) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.RawQuery != "" || parsed.Fragment != "" {
		return nil, false
	}
	_, hasPassword := parsed.User.Password()
	user := parsed.User.Username()
	if hasPassword || !isPlainWord(user) || !isPlainWord(parsed.Hostname()) || !isPlainWord(parsed.Path) {
		return nil, false
	}
	// Without keepalive messages, a connection that the network has dropped would never end.
	args = []string{"-T", "-o", "ServerAliveInterval=30"}
	if user != "" {
		args = append(args, "-l", user)
	}
	if parsed.Port() != "" {
		args = append(args, "-p", parsed.Port())
	}
	args = append(args, "--", parsed.Hostname(), "docker")
	if strings.Trim(parsed.Path, "/") != "" {
		args = append(args, "--host", "unix://"+parsed.Path)
	}
	return append(args, "system", "dial-stdio"), true
}

// isPlainWord reports whether s has no special meaning to a shell, and cannot be taken for an option.
func isPlainWord(s string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+@:/"
	return !strings.HasPrefix(s, "-") && strings.Trim(s, plain) == ""
}

func (r *sshRoute) dial() (net.Conn, error) {
	// Unlike a pair of pipes, a socket has deadlines and can be closed in one direction.
	ours, theirs, err := host.SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	conn := &sshConn{Conn: ours, closeWrite: ours.CloseWrite, exited: make(chan struct{})}
	if conn.cmd, err = r.host.Command(context.Background(), "ssh", r.args...); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	conn.cmd.Stdin, conn.cmd.Stdout, conn.cmd.Stderr = theirs, theirs, &conn.stderr
	// ssh gets its own session, because the terminal and its signals belong to the command in the sandbox.
	conn.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// A ControlMaster may keep standard error open after ssh has exited.
	conn.cmd.WaitDelay = sshExitTimeout / 2
	if err := conn.cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	go func() {
		defer close(conn.exited)
		_ = conn.cmd.Wait() // explain reads the exit status.
	}()
	return conn, nil
}

// An sshConn is a connection over the standard input and output of one ssh process.
type sshConn struct {
	net.Conn
	closeWrite func() error
	cmd        *exec.Cmd
	// stderr may be read only after exited is closed.
	stderr tailBuffer
	exited chan struct{}
}

func (c *sshConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *sshConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *sshConn) CloseWrite() error { return c.closeWrite() }

func (c *sshConn) Close() error {
	err := c.Conn.Close()
	_ = c.cmd.Process.Kill() // ssh may have exited already.
	return err
}

// explain replaces a stream error with ssh's own message, if ssh has failed.
func (c *sshConn) explain(err error) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
		return err
	}
	select {
	case <-c.exited:
		if c.cmd.ProcessState.ExitCode() > 0 {
			return fmt.Errorf("ssh failed: %s", msg.Escape(strings.Join(strings.Fields(string(c.stderr)), " ")))
		}
	case <-time.After(sshExitTimeout):
	}
	return err
}

// A tailBuffer keeps the last maxErrorText bytes that are written to it.
type tailBuffer []byte

func (b *tailBuffer) Write(p []byte) (int, error) {
	all := append(*b, p...)
	*b = all[max(len(all)-maxErrorText, 0):]
	return len(p), nil
}
