package host

import (
	"net"
	"os"
	"syscall"
)

// SocketPair returns a connected pair of Unix sockets: one as a connection, and the other as a file for a child
// process.
func SocketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	// macOS has no SOCK_CLOEXEC, so forks are held off until the flag is set.
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file := os.NewFile(uintptr(pair[0]), "socket")
	theirs = os.NewFile(uintptr(pair[1]), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}
