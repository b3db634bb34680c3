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

// A Call is a rename or a directory removal that a command is blocked in. The command can change the paths in its
// memory after they have been read, so a refusal must never rely on them.
type Call struct {
	// Remove is true for a removal, which has no target.
	Remove bool
	// Flags holds the flags of renameat2.
	Flags uint

	listener       int
	id             uint64
	pid            int
	source, target pathArgument
}

// A pathArgument is a directory descriptor and the address of a path string, both in the calling process.
type pathArgument struct {
	dir     int32
	address uint64
}

// A Path is a path argument of a Call.
type Path struct {
	// Base is the link in /proc to the directory that Name starts from. If Name is absolute, that is the caller's root.
	Base string
	Name string
}

// Source reads the path that is renamed or removed.
func (c *Call) Source() (Path, error) { return c.read(c.source) }

// Target reads the new path of a rename.
func (c *Call) Target() (Path, error) { return c.read(c.target) }

// Waiting reports whether the caller is still blocked in the call. If it is, its process ID has not been reused, so
// what was read through that ID came from the caller.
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

// readString reads a NUL-terminated path from another process. No single read crosses a page boundary, because the next
// page may not be mapped.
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

// ErrContinue is returned by a handler to let the kernel carry out the Call as usual.
var ErrContinue = errors.New("the kernel makes the call")

// InterceptRenames passes every rename and directory removal by later commands to handle, one at a time. The result of
// handle becomes the result of the system call. InterceptRenames fails if a filter that the guest inherited has a
// listener, because the kernel allows only one.
//
// Interception adds a few microseconds to each such call. A signal that arrives before the guest has received the call
// interrupts it, with EINTR if the signal's handler lacks SA_RESTART.
func (t *Thread) InterceptRenames(handle func(*Call) error) error {
	return t.Do(func() error {
		// Since Linux 5.19, a flag keeps signals from interrupting a call that the guest has begun to handle.
		listener, err := installFilter(renameFilter(), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
		if errors.Is(err, unix.EINVAL) {
			listener, err = installFilter(renameFilter(), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
		}
		if err != nil {
			return os.NewSyscallError("seccomp", err)
		}
		// Since Linux 6.6, the caller and the guest can take turns on one processor, which is several times faster.
		_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
		go serveNotifications(listener, handle)
		return nil
	})
}

// renameFilter returns the filter that sends renames and directory removals to a listener. It does not check the
// architecture, because the main filter kills a process that uses another one.
func renameFilter() []bpf.Instruction {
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

// serveNotifications answers the calls that arrive at a seccomp listener, until the listener fails.
func serveNotifications(listener int, handle func(*Call) error) {
	// Once the listener is closed, intercepted calls fail instead of blocking forever.
	defer unix.Close(listener)
	for {
		var received notification
		err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &received)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue // A signal interrupted the guest or the caller.
		}
		if err != nil {
			return
		}
		result := handle(received.call(listener))
		sendResponse(listener, newResponse(received.id, result))
	}
}

// newResponse converts a handler's result to the response for the notification with the given ID.
func newResponse(id uint64, result error) response {
	if result == nil {
		return response{id: id}
	}
	if errors.Is(result, ErrContinue) {
		return response{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	}
	if errno, ok := errors.AsType[unix.Errno](result); ok {
		return response{id: id, errno: -int32(errno)}
	}
	return response{id: id, errno: -int32(unix.EIO)}
}

// sendResponse retries after a signal. Any other failure means that the caller is gone.
func sendResponse(listener int, r response) {
	for {
		if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &r); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// call decodes the arguments of the intercepted system call.
func (n *notification) call(listener int) *Call {
	call := &Call{listener: listener, id: n.id, pid: int(n.pid)}
	switch n.number {
	case sysRmdir:
		call.Remove = true
		call.source = pathArgument{unix.AT_FDCWD, n.args[0]}
	case unix.SYS_UNLINKAT:
		call.Remove = true
		call.source = pathArgument{int32(n.args[0]), n.args[1]}
	case sysRename:
		call.source, call.target = pathArgument{unix.AT_FDCWD, n.args[0]}, pathArgument{unix.AT_FDCWD, n.args[1]}
	default:
		call.source, call.target = pathArgument{int32(n.args[0]), n.args[1]}, pathArgument{int32(n.args[2]), n.args[3]}
	}
	if n.number == unix.SYS_RENAMEAT2 {
		call.Flags = uint(uint32(n.args[4]))
	}
	return call
}

func ioctl[T notification | response | uint64](fd int, request uintptr, arg *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}
