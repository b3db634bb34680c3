// Package files reads and changes files as a command in a sandbox would, by being one.
//
// A Client has paddock's own binary run inside for each operation, so the masks, guards and limits of every wall
// apply by themselves, and no shell is needed. What comes back is hostile, and bounded.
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

// verb is the first argument under which the binary does one operation. Then come its name, a path and two numbers.
const verb = "paddock-file"

const (
	// MaxRead bounds what one read returns.
	MaxRead = 64 << 20
	// maxEntries bounds a directory, and maxHeader the reply that lists it.
	maxEntries = 100_000
	maxHeader  = 48 << 20
	maxError   = 512
)

type operation string

const (
	opStat      operation = "stat"
	opLstat     operation = "lstat"
	opRead      operation = "read" // from an offset, up to a length
	opList      operation = "list"
	opReadLink  operation = "readlink"
	opWrite     operation = "write" // stdin, with a mode
	opMkdirAll  operation = "mkdir"
	opRemove    operation = "remove"
	opRemoveAll operation = "removeall"
)

// A header is the first line of a reply. The content of a file or a link follows it.
type header struct {
	// Errno is a key of errnos, if Error is one of those. The numbers differ between a macOS host and its guest.
	Errno   string `json:"errno,omitempty"`
	Error   string `json:"error,omitempty"`
	Info    info   `json:"info,omitzero"`
	Entries []info `json:"entries,omitempty"`
}

func errnos() map[string]syscall.Errno {
	return map[string]syscall.Errno{
		"ENOENT": syscall.ENOENT, "EEXIST": syscall.EEXIST, "ENOTEMPTY": syscall.ENOTEMPTY, "ENOTDIR": syscall.ENOTDIR,
		"EISDIR": syscall.EISDIR, "EACCES": syscall.EACCES, "EPERM": syscall.EPERM, "EROFS": syscall.EROFS, "EBUSY": syscall.EBUSY,
		"EINVAL": syscall.EINVAL, "ELOOP": syscall.ELOOP, "ENOSPC": syscall.ENOSPC, "EFBIG": syscall.EFBIG, "ENAMETOOLONG": syscall.ENAMETOOLONG,
	}
}

// guarded is how the kernel refuses to change a read-only mount or to remove one, which is what a guard is.
type guarded struct{ syscall.Errno }

func (g guarded) Unwrap() []error { return []error{g.Errno, fs.ErrPermission} }

func (h header) err() error {
	switch errno, known := errnos()[h.Errno]; {
	case errno == syscall.EROFS, errno == syscall.EBUSY:
		return guarded{errno}
	case known:
		return errno
	case h.Error != "":
		return errors.New(msg.Escape(h.Error[:min(len(h.Error), maxError)]))
	}
	return nil
}

// info is an fs.FileInfo. Its name is bytes, which need not be UTF-8.
type info struct {
	Base    []byte      `json:"name,omitempty"`
	Length  int64       `json:"size"`
	Bits    fs.FileMode `json:"mode"`
	Seconds int64       `json:"sec"`
	Nanos   int         `json:"nsec"`
}

func infoOf(i fs.FileInfo) info {
	return info{[]byte(i.Name()), i.Size(), i.Mode(), i.ModTime().Unix(), i.ModTime().Nanosecond()}
}

func (i info) Name() string       { return string(i.Base) }
func (i info) Size() int64        { return i.Length }
func (i info) Mode() fs.FileMode  { return i.Bits }
func (i info) ModTime() time.Time { return time.Unix(i.Seconds, int64(i.Nanos)) }
func (i info) IsDir() bool        { return i.Bits.IsDir() }
func (i info) Sys() any           { return nil }

var errGarbled = errors.New("the reply from inside the sandbox is garbled")

// parse splits a reply. A caller may join the names of its entries to a path of the host's.
func parse(reply []byte) (h header, content []byte, err error) {
	line, content, ok := bytes.Cut(reply, []byte("\n"))
	// Each entry takes far more memory than the least that it can take here.
	if !ok || bytes.Count(line, []byte(",")) > 5*(maxEntries+2) || json.Unmarshal(line, &h) != nil || h.Info.Length < 0 {
		return header{}, nil, errGarbled
	}
	for _, e := range h.Entries {
		if name := e.Name(); name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") || e.Length < 0 {
			return header{}, nil, errGarbled
		}
	}
	slices.SortFunc(h.Entries, func(a, b info) int { return bytes.Compare(a.Base, b.Base) })
	return h, content, h.err()
}
