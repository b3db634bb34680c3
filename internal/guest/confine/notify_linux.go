package confine

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A Call is a rename, or the removal of a directory, that a command is waiting in.
// The command can change its paths after they have been read, so no refusal may rest on them.
type Call struct {
	// Remove marks a removal, which has no target.
	Remove bool
	// Flags are those of renameat2.
	Flags uint

	listener       int
	id             uint64
	pid            int
	source, target pathArgument
}

// A pathArgument is a directory's descriptor and the address of a path, both in the caller.
type pathArgument struct {
	dir     int32
	address uint64
}

// A Path is an argument of a Call.
type Path struct {
	// Base is the link in /proc to the directory that Name starts from: the caller's root, if Name is absolute.
	Base string
	Name string
}

// Source reads the path that is renamed or removed.
func (c *Call) Source() (Path, error) { return c.read(c.source) }

// Target reads the new path of a rename.
func (c *Call) Target() (Path, error) { return c.read(c.target) }

// Waiting reports whether the caller is still in the call, and so whether what was read by its process id was its own.
func (c *Call) Waiting() bool {
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id) == nil
}

func (c *Call) read(arg pathArgument) (Path, error) {
	name, err := readString(c.pid, uintptr(arg.address))
	process := "/proc/" + strconv.Itoa(c.pid)
	switch {
	case err != nil:
		return Path{}, err
	case strings.HasPrefix(name, "/"):
		return Path{process + "/root", name}, nil
	case arg.dir == unix.AT_FDCWD:
		return Path{process + "/cwd", name}, nil
	}
	return Path{process + "/fd/" + strconv.Itoa(int(arg.dir)), name}, nil
}

// readString reads a path from another process. No read crosses the end of a page, as the next may not be mapped.
func readString(pid int, address uintptr) (string, error) {
	const chunkSize = 512
	var text []byte
	for len(text) < unix.PathMax {
		chunk := make([]byte, chunkSize-address%chunkSize)
		local := unix.Iovec{Base: &chunk[0], Len: uint64(len(chunk))}
		if _, err := unix.ProcessVMReadv(pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: address, Len: len(chunk)}}, 0); err != nil {
			return "", err
		}
		part, _, ended := bytes.Cut(chunk, []byte{0})
		text = append(text, part...)
		if ended {
			return string(text), nil
		}
		address += uintptr(len(chunk))
	}
	return "", unix.ENAMETOOLONG
}

// ErrContinue is what a handler returns to leave a Call to the kernel.
var ErrContinue = errors.New("the kernel makes the call")

// InterceptRenames has handle answer, one at a time, each rename and each removal of a directory by a later command.
// Its result is that of the call. This fails if a filter above the guest has a listener: the kernel allows only one.
//
// It adds some microseconds to each such call. A signal that comes before the guest has taken the call
// interrupts it, with EINTR if its handler lacks SA_RESTART.
func (t *Thread) InterceptRenames(handle func(*Call) error) error {
	return t.Do(func() error {
		// Since Linux 5.19, a signal need not interrupt a call that the guest has begun to answer.
		listener, err := install(renameProgram(), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
		if errors.Is(err, unix.EINVAL) {
			listener, err = install(renameProgram(), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
		}
		if err != nil {
			return os.NewSyscallError("seccomp", err)
		}
		// Since Linux 6.6, the caller and the guest can take turns on one processor, which is several times faster.
		_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
		go answerCalls(listener, handle)
		return nil
	})
}

// renameProgram need not look at the architecture, as the first filter ends a process that uses another.
func renameProgram() []bpf.Instruction {
	allow, notify := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	prog := []bpf.Instruction{bpf.LoadAbsolute{Off: offsetNumber, Size: 4}}
	prog = append(prog, ifOneOf([]uint32{sysRename, sysRmdir, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}, notify)...)
	prog = append(prog, ifOneOf([]uint32{unix.SYS_UNLINKAT},
		bpf.LoadAbsolute{Off: offsetArgs + 8*2, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.AT_REMOVEDIR, SkipFalse: 1},
		notify,
	)...)
	return append(prog, allow)
}

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	pid    uint32
	_      uint32
	number uint32
	_      uint32
	_      uint64
	args   [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

func answerCalls(listener int, handle func(*Call) error) {
	// With no listener the calls fail, where they would otherwise wait for ever.
	defer unix.Close(listener)
	for {
		var n notification
		err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &n)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue // a signal came, to the guest or to the caller
		} else if err != nil {
			return
		}
		answer := response{id: n.id}
		if err := handle(n.call(listener)); errors.Is(err, ErrContinue) {
			answer.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		} else if errno, ok := errors.AsType[unix.Errno](err); ok {
			answer.errno = -int32(errno)
		} else if err != nil {
			answer.errno = -int32(unix.EIO)
		}
		// Any other failure means that the caller is gone.
		for errors.Is(ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer), unix.EINTR) {
			continue
		}
	}
}

func (n *notification) call(listener int) *Call {
	c := &Call{listener: listener, id: n.id, pid: int(n.pid)}
	switch n.number {
	case sysRmdir:
		c.Remove, c.source = true, pathArgument{unix.AT_FDCWD, n.args[0]}
	case unix.SYS_UNLINKAT:
		c.Remove, c.source = true, pathArgument{int32(n.args[0]), n.args[1]}
	case sysRename:
		c.source, c.target = pathArgument{unix.AT_FDCWD, n.args[0]}, pathArgument{unix.AT_FDCWD, n.args[1]}
	default:
		c.source, c.target = pathArgument{int32(n.args[0]), n.args[1]}, pathArgument{int32(n.args[2]), n.args[3]}
	}
	if n.number == unix.SYS_RENAMEAT2 {
		c.Flags = uint(uint32(n.args[4]))
	}
	return c
}

func ioctl[T notification | response | uint64](fd int, request uintptr, arg *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}
