// Package files reads and changes files in a sandbox with exactly the rights of a command there.
//
// For each operation, a [Client] runs paddock's own binary as a command in the sandbox, where [Main] carries the
// operation out. So the masks, protections and limits of every wall apply automatically, and no shell is needed. The
// reply is untrusted, and its size is limited. Start reading at [Client].
package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// commandArg is the first argument that makes the binary carry out one file operation. The operation's name, a path and
// two numbers follow it.
const commandArg = "paddock-file"

const (
	// MaxRead is the most bytes that one read returns.
	MaxRead = 64 << 20
	// maxEntries limits the entries in a directory, and maxHeader limits the size of the reply that lists them.
	maxEntries = 100_000
	maxHeader  = 48 << 20
	maxError   = 512
)

type operation string

const (
	opStat      operation = "stat"
	opLstat     operation = "lstat"
	opRead      operation = "read" // The two numbers are the offset and the length.
	opList      operation = "list"
	opReadLink  operation = "readlink"
	opWrite     operation = "write" // The content is on stdin, and the first number is the mode.
	opMkdirAll  operation = "mkdir"
	opRemove    operation = "remove"
	opRemoveAll operation = "removeall"
)

// A header is the first line of a reply. The content of a file or the target of a symlink follows it.
type header struct {
	// Errno is a key of errnos if the error is one of those. It is sent by name, because the numbers differ between a
	// macOS host and its guest.
	Errno   string     `json:"errno,omitempty"`
	Error   string     `json:"error,omitempty"`
	Info    fileInfo   `json:"info,omitzero"`
	Entries []fileInfo `json:"entries,omitempty"`
}

func errnos() map[string]syscall.Errno {
	return map[string]syscall.Errno{
		"ENOENT": syscall.ENOENT, "EEXIST": syscall.EEXIST, "ENOTEMPTY": syscall.ENOTEMPTY, "ENOTDIR": syscall.ENOTDIR,
		"EISDIR": syscall.EISDIR, "EACCES": syscall.EACCES, "EPERM": syscall.EPERM, "EROFS": syscall.EROFS, "EBUSY": syscall.EBUSY,
		"EINVAL": syscall.EINVAL, "ELOOP": syscall.ELOOP, "ENOSPC": syscall.ENOSPC, "EFBIG": syscall.EFBIG, "ENAMETOOLONG": syscall.ENAMETOOLONG,
	}
}

// A permissionError is EROFS or EBUSY, and also matches fs.ErrPermission. Protected and masked paths are read-only
// mounts, and these errors are how the kernel refuses to change or remove such a mount.
type permissionError struct{ syscall.Errno }

func (g permissionError) Unwrap() []error { return []error{g.Errno, fs.ErrPermission} }

func (h header) err() error {
	errno, known := errnos()[h.Errno]
	switch {
	case errno == syscall.EROFS, errno == syscall.EBUSY:
		return permissionError{errno}
	case known:
		return errno
	case h.Error != "":
		return errors.New(msg.Escape(h.Error[:min(len(h.Error), maxError)]))
	}
	return nil
}

// fileInfo implements fs.FileInfo. The name is sent as bytes, because it need not be valid UTF-8.
type fileInfo struct {
	Base    []byte      `json:"name,omitempty"`
	Length  int64       `json:"size"`
	Bits    fs.FileMode `json:"mode"`
	Seconds int64       `json:"sec"`
	Nanos   int         `json:"nsec"`
}

func newFileInfo(i fs.FileInfo) fileInfo {
	return fileInfo{[]byte(i.Name()), i.Size(), i.Mode(), i.ModTime().Unix(), i.ModTime().Nanosecond()}
}

func (i fileInfo) Name() string       { return string(i.Base) }
func (i fileInfo) Size() int64        { return i.Length }
func (i fileInfo) Mode() fs.FileMode  { return i.Bits }
func (i fileInfo) ModTime() time.Time { return time.Unix(i.Seconds, int64(i.Nanos)) }
func (i fileInfo) IsDir() bool        { return i.Bits.IsDir() }
func (i fileInfo) Sys() any           { return nil }

var errMalformedReply = errors.New("the reply from inside the sandbox is garbled")

// isValidName reports whether name is a single path element.
func isValidName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

// parseReply splits a reply into its header and its content. It validates the names of the entries, because a caller
// may join them to a path on the host.
func parseReply(reply []byte) (head header, content []byte, err error) {
	line, content, ok := bytes.Cut(reply, []byte("\n"))
	// A decoded entry takes far more memory than its shortest JSON form, so the fields are counted before decoding.
	const fieldsPerEntry = 5
	if !ok || bytes.Count(line, []byte(",")) > fieldsPerEntry*(maxEntries+2) {
		return header{}, nil, errMalformedReply
	}
	if err := json.Unmarshal(line, &head); err != nil || head.Info.Length < 0 {
		return header{}, nil, errMalformedReply
	}
	for _, e := range head.Entries {
		if !isValidName(e.Name()) || e.Length < 0 {
			return header{}, nil, errMalformedReply
		}
	}
	slices.SortFunc(head.Entries, func(a, b fileInfo) int { return bytes.Compare(a.Base, b.Base) })
	return head, content, head.err()
}
