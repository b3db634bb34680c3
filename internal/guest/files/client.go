package files

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"syscall"
)

// A Call describes one run of paddock's binary in the sandbox.
type Call struct {
	Args  []string
	Stdin []byte
	// Changes is true if the call may change a file.
	Changes bool
	// MaxReply is the most bytes that the call may print.
	MaxReply int
}

// A Client carries out file operations in a sandbox. The function runs one Call, and returns its whole output or an
// error. Paths mean what they would to a command in the sandbox. The errors are not of type *fs.PathError.
type Client func(context.Context, Call) ([]byte, error)

// do runs one operation. The meaning of first and second depends on op.
func (c Client) do(ctx context.Context, op operation, name string, first, second int64, stdin []byte) (header, []byte, error) {
	const maxSmall = 64 << 10
	if strings.Contains(name, "\x00") {
		return header{}, nil, fs.ErrInvalid
	}
	call := Call{
		Args: []string{commandArg, string(op), name, strconv.FormatInt(first, 10), strconv.FormatInt(second, 10)}, Stdin: stdin, MaxReply: maxSmall,
	}
	switch op {
	case opRead:
		call.MaxReply += int(second)
	case opList:
		call.MaxReply = maxHeader
	case opWrite, opMkdirAll, opRemove, opRemoveAll:
		call.Changes = true
	}
	reply, err := c(ctx, call)
	if err != nil {
		return header{}, nil, err
	}
	h, content, err := parseReply(reply)
	h.Info.Base = []byte(path.Base(name))
	if op == opRead && int64(len(content)) > second {
		return header{}, nil, errMalformedReply
	}
	return h, content, err
}

// Stat describes a file. If follow is true and the file is a symlink, it describes the symlink's target.
func (c Client) Stat(ctx context.Context, name string, follow bool) (fs.FileInfo, error) {
	op := opLstat
	if follow {
		op = opStat
	}
	h, _, err := c.do(ctx, op, name, 0, 0, nil)
	if err != nil {
		return nil, err
	}
	return h.Info, nil
}

// Read describes a file, and returns up to length bytes starting at offset. It returns fewer only at the end of the
// file, and none for a directory.
func (c Client) Read(ctx context.Context, name string, offset, length int64) (fs.FileInfo, []byte, error) {
	h, content, err := c.do(ctx, opRead, name, offset, length, nil)
	if err != nil {
		return nil, nil, err
	}
	return h.Info, content, nil
}

// ReadAll returns the content of a file of at most MaxRead bytes.
func (c Client) ReadAll(ctx context.Context, name string) ([]byte, error) {
	i, content, err := c.Read(ctx, name, 0, MaxRead+1)
	switch {
	case err != nil:
		return nil, err
	case i.IsDir():
		return nil, syscall.EISDIR
	case len(content) > MaxRead:
		return nil, fmt.Errorf("%w: over %d MiB", syscall.EFBIG, MaxRead>>20)
	}
	return content, nil
}

// List returns a directory's entries, sorted by name.
func (c Client) List(ctx context.Context, name string) ([]fs.DirEntry, error) {
	h, _, err := c.do(ctx, opList, name, 0, 0, nil)
	if err != nil {
		return nil, err
	}
	entries := make([]fs.DirEntry, len(h.Entries))
	for i, entry := range h.Entries {
		entries[i] = fs.FileInfoToDirEntry(entry)
	}
	return entries, nil
}

// ReadLink returns the target of a symlink.
func (c Client) ReadLink(ctx context.Context, name string) (string, error) {
	_, target, err := c.do(ctx, opReadLink, name, 0, 0, nil)
	if err == nil && bytes.IndexByte(target, 0) >= 0 {
		return "", errMalformedReply
	}
	return string(target), err
}

// Write works like os.WriteFile.
func (c Client) Write(ctx context.Context, name string, content []byte, perm fs.FileMode) error {
	_, _, err := c.do(ctx, opWrite, name, int64(perm), 0, content)
	return err
}

// MkdirAll works like os.MkdirAll.
func (c Client) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	_, _, err := c.do(ctx, opMkdirAll, name, int64(perm), 0, nil)
	return err
}

// Remove works like os.Remove, or like os.RemoveAll if all is true.
func (c Client) Remove(ctx context.Context, name string, all bool) error {
	op := opRemove
	if all {
		op = opRemoveAll
	}
	_, _, err := c.do(ctx, op, name, 0, 0, nil)
	return err
}
