package protocol

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"
)

// maxFiles limits the descriptors in one message. The kernel drops any beyond it.
const maxFiles = 8

// SendFiles sends descriptors along with one byte of data. It does nothing if files is empty.
func SendFiles(conn *net.UnixConn, files []*os.File) error {
	if len(files) == 0 {
		return nil
	}
	fds := make([]int, len(files))
	for i, file := range files {
		// File.Fd would clear O_NONBLOCK, a flag that is shared with everyone who holds the same pipe.
		raw, err := file.SyscallConn()
		if err != nil {
			return err
		}
		if err := raw.Control(func(fd uintptr) { fds[i] = int(fd) }); err != nil {
			return err
		}
	}
	_, _, err := conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(fds...), nil)
	runtime.KeepAlive(files)
	return err
}

// ReceiveFiles receives what SendFiles sent, and fails unless that is exactly count descriptors.
func ReceiveFiles(conn *net.UnixConn, count int) ([]*os.File, error) {
	if count == 0 {
		return nil, nil
	}
	control := make([]byte, syscall.CmsgSpace(4*maxFiles))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	if err != nil {
		return nil, err
	}
	var files []*os.File
	for _, m := range messages {
		fds, _ := syscall.ParseUnixRights(&m) // Other kinds of message hold no descriptors.
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "link"))
		}
	}
	if len(files) != count {
		CloseFiles(files)
		return nil, fmt.Errorf("%d descriptors came where %d were announced", len(files), count)
	}
	return files, nil
}

// CloseFiles closes every file, and ignores errors.
func CloseFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
