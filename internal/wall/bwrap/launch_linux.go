package bwrap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall/local"
)

const (
	// maxArgs is bubblewrap's limit of 9000, less those on its command line.
	maxArgs = 8990
	// maxInfo bounds what is read of bubblewrap's account of the guest.
	maxInfo = 4096
	// patience is how long bubblewrap may take. It reads the table of mounts anew for each that it makes.
	patience = time.Minute
)

// A profile is bubblewrap's arguments, and the files that they name by descriptor. It is good for one launch.
type profile struct {
	args  []string
	files []*os.File
	// guestArgs follow the guest's mode.
	guestArgs []string
	err       error
}

func (p *profile) add(args ...string) { p.args = append(p.args, args...) }

// pass takes over a file, and returns its descriptor in bubblewrap.
func (p *profile) pass(file *os.File, err error) string {
	if err != nil {
		p.err = cmp.Or(p.err, err)
		return ""
	}
	p.files = append(p.files, file)
	return strconv.Itoa(local.FirstExtra + len(p.files) - 1)
}

// data returns a descriptor from which content can be read.
func (p *profile) data(content []byte) string {
	fd, err := unix.MemfdCreate("paddock", unix.MFD_CLOEXEC)
	if err != nil {
		return p.pass(nil, err)
	}
	file := os.NewFile(uintptr(fd), "data")
	_, err = file.WriteAt(content, 0)
	p.err = cmp.Or(p.err, err)
	return p.pass(file, nil)
}

// A refusal is bubblewrap's or the guest's own account of why the guest is not there.
type refusal struct{ error }

type enclosure struct {
	*local.Process // bubblewrap, which ends when the guest does
	guest          *os.Process
	// notify, if set, is told why a guest has ended by itself.
	notify func(string)
}

// launch returns when the guest has said that it can work in its mode.
func (p *profile) launch(ctx context.Context, path, mode string) (*enclosure, error) {
	info, infoEnd, err := os.Pipe()
	if err != nil {
		protocol.CloseFiles(p.files)
		return nil, err
	}
	defer info.Close()
	// With no reader left, as when paddock is killed, bubblewrap would die of its write, and its child would wait for it for ever.
	p.pass(os.Open(fmt.Sprint("/proc/self/fd/", infoEnd.Fd())))
	p.add("--info-fd", p.pass(infoEnd, nil), "--as-pid-1", "--new-session", "--chdir", "/",
		"--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup")
	// For anyone else bubblewrap makes a user namespace by itself, unless it is setuid and needs none.
	if os.Geteuid() == 0 {
		p.add("--unshare-user")
	}
	process, err := p.start(path, mode)
	if err != nil {
		return nil, err
	}
	e := &enclosure{Process: process}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stop := context.AfterFunc(waiting, func() { info.Close(); e.Link().Stream.Close() })

	var child struct {
		PID int `json:"child-pid"`
	}
	if err = json.NewDecoder(io.LimitReader(info, maxInfo)).Decode(&child); err == nil && child.PID > 1 {
		// From here on the guest is held by a descriptor, so that its id cannot come to mean another process.
		e.guest, _ = os.FindProcess(child.PID)
	}
	_, err = io.ReadFull(e.Link().Stream, make([]byte, 1))
	if stop() && err == nil && e.guest != nil {
		return e, nil
	}
	defer e.discard()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, refusal{errors.New(cmp.Or(e.LastWords(), "bwrap started no guest, and did not say why"))}
}

func (p *profile) start(path, mode string) (*local.Process, error) {
	defer func() { protocol.CloseFiles(p.files) }()
	if len(p.args) > maxArgs {
		return nil, msg.WithHint(fmt.Errorf("the sandbox needs %d arguments to bubblewrap, which takes %d", len(p.args), maxArgs),
			"guard a directory in place of its files, or "+mend)
	}
	// The binary is started by descriptor, as its path may lie where a sandbox can write.
	self := "/proc/self/fd/" + p.pass(os.Open("/proc/self/exe"))
	args := p.data([]byte(strings.Join(p.args, "\x00") + "\x00"))
	if p.err != nil {
		return nil, fmt.Errorf("preparing bubblewrap's files: %w", p.err)
	}
	argv := append([]string{"bwrap", "--args", args, self, guest.Name, mode}, p.guestArgs...)
	process, err := local.Start(path, argv, p.files, syscall.SysProcAttr{})
	if _, refused := errors.AsType[local.ForkError](err); refused {
		err = refusal{fmt.Errorf("starting %s: %w", path, err)}
	}
	return process, err
}

// PID is the guest's process id on the host.
func (e *enclosure) PID() int { return e.guest.Pid }

const afterEnd = "start the sandbox again, or " + mend

// Explain gives the reason for which a guest with no capabilities has ended the sandbox.
func (e *enclosure) Explain(err error) error {
	if e.notify != nil && errors.Is(err, protocol.ErrLost) {
		if words := e.LastWords(); words != "" {
			return msg.WithHint(fmt.Errorf("%w: %s", protocol.ErrLost, words), afterEnd)
		}
	}
	return e.Process.Explain(err)
}

func (e *enclosure) Destroy(wait bool) error {
	err := e.guest.Kill()
	if errors.Is(err, os.ErrProcessDone) {
		err = nil
	}
	// A guest that did not answer at the end, which is when one waits, may have left a reason.
	if wait && e.notify != nil {
		if words := e.LastWords(); words != "" {
			e.notify("the sandbox has stopped: " + words + "\n  " + afterEnd)
		}
	}
	e.Reap(wait)
	return errors.Join(err, e.guest.Release())
}

// discard ends a launch that nobody will use.
func (e *enclosure) discard() {
	e.Link().Stream.Close()
	e.Link().Files.Close()
	if e.guest != nil {
		_ = e.Destroy(true) // it ends with its link in any case
	} else {
		_ = e.Process.Destroy(true)
	}
}
