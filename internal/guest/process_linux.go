package guest

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/proctree"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A process is a command, or the leader of a command that has a terminal.
type process struct {
	pid      int
	mark     proctree.Mark
	terminal *terminal
	stopped  chan struct{}
	exited   chan uint8
}

func (g *guest) Start(cmd protocol.Command, pipes []*os.File) (protocol.Running, error) {
	if len(cmd.Argv) == 0 {
		return nil, errors.New("no command was given")
	}
	p := &process{stopped: make(chan struct{}, 1), exited: make(chan uint8, 1)}
	tty := -1
	if cmd.Terminal != nil {
		var err error
		if p.terminal, tty, err = openTerminal(*cmd.Terminal); err != nil {
			return nil, fmt.Errorf("opening a terminal: %w", err)
		}
	}
	err := g.start(p, cmd, pipes, tty)
	if err != nil && p.terminal != nil {
		p.terminal.close()
	}
	return p, err
}

func (g *guest) start(p *process, cmd protocol.Command, pipes []*os.File, tty int) error {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	l := launch{argv: cmd.Argv, env: cmd.Env}
	for _, stream := range cmd.Stdio {
		switch {
		case stream == protocol.Null:
			l.files = append(l.files, uintptr(null))
		case stream == protocol.TTY && tty >= 0:
			l.files = append(l.files, uintptr(tty))
		case stream == protocol.Pipe && len(pipes) > 0:
			l.files, pipes = append(l.files, pipes[0].Fd()), pipes[1:]
		default:
			return fmt.Errorf("there is nothing to serve as a stream of kind %q", stream)
		}
	}
	return g.fork(g.thread, p, func() (int, error) {
		// A link on the way could lead through /proc/self/fd to one of the guest's own descriptors.
		dir, err := unix.Openat2(unix.AT_FDCWD, cmd.Dir, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS,
		})
		if err != nil {
			return 0, msg.WithHint(fmt.Errorf("entering %s inside the sandbox: %w", cmd.Dir, err), "start from another directory")
		}
		defer unix.Close(dir)
		if l.path, err = locate(cmd); err != nil {
			return 0, err
		}
		sys := &syscall.SysProcAttr{Setsid: true}
		if len(g.groups) > 0 {
			l = l.under(enterName, descriptors(g.groups)...)
		}
		if tty >= 0 {
			sys.Setctty, sys.Ctty = true, len(l.files)
			l = l.under(leaderName, uintptr(tty))
		}
		return l.fork("/proc/self/fd/"+strconv.Itoa(dir), sys)
	})
}

func (p *process) Write(keys []byte) (int, error) {
	if p.terminal == nil {
		return 0, os.ErrClosed
	}
	return p.terminal.master.Write(keys)
}

func (p *process) Resize(size protocol.Size) error {
	if p.terminal != nil {
		_ = p.terminal.resize(size) // fails only once the process has ended
	}
	return nil
}

func (p *process) Signal(signal syscall.Signal) error {
	target := p.pid
	switch {
	case signal == unix.SIGKILL:
		return p.mark.Kill(p.pid)
	case p.terminal != nil && signal == unix.SIGSTOP:
		return nil // it is suspended only after it has stopped by itself
	case p.terminal != nil && signal == unix.SIGWINCH:
		target = -p.terminal.foreground()
	case p.terminal == nil && (forJob(signal) || signal == unix.SIGSTOP || signal == unix.SIGCONT):
		target = -p.pid
	}
	if target == 0 || target == -1 {
		return nil
	}
	if err := unix.Kill(target, signal); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// forJob reports whether a terminal would send the signal, and so to a whole process group.
func forJob(signal syscall.Signal) bool {
	return signal == unix.SIGINT || signal == unix.SIGQUIT || signal == unix.SIGTSTP || signal == unix.SIGHUP
}

func (p *process) Follow(report func(protocol.Event)) {
	if p.terminal != nil {
		defer p.terminal.abandon()
		report = p.terminal.interleave(report)
	}
	for {
		select {
		case <-p.stopped:
			report(protocol.Event{Stopped: true})
		case status := <-p.exited:
			report(protocol.Event{Exit: &status})
			return
		}
	}
}
