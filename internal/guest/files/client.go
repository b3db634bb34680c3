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

// A Call is one run of paddock's binary inside.
type Call struct {
	Args  []string
	Stdin []byte
	// Changes says that it may change a file.
	Changes bool
	// MaxReply is how much it may print.
	MaxReply int
}

// A Client does each operation by making a Call, which returns all that was printed or else fails.
// Paths are as a command would give them, and errors are not PathErrors.
type Client func(context.Context, Call) ([]byte, error)

func (c Client) do(ctx context.Context, op operation, name string, first, second int64, stdin []byte) (header, []byte, error) {
	const maxSmall = 64 << 10
	if strings.Contains(name, "\x00") {
		return header{}, nil, fs.ErrInvalid
	}
	call := Call{
		Args: []string{verb, string(op), name, strconv.FormatInt(first, 10), strconv.FormatInt(second, 10)}, Stdin: stdin, MaxReply: maxSmall,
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
	h, content, err := parse(reply)
	h.Info.Base = []byte(path.Base(name))
	if op == opRead && int64(len(content)) > second {
		return header{}, nil, errGarbled
	}
	return h, content, err
}

// Stat describes a file, and with follow what a link leads to.
func (c Client) Stat(ctx context.Context, name string, follow bool) (fs.FileInfo, error) {
	h, _, err := c.do(ctx, map[bool]operation{true: opStat, false: opLstat}[follow], name, 0, 0, nil)
	if err != nil {
		return nil, err
	}
	return h.Info, nil
}

// Read describes a file, and returns up to length bytes from offset. That is fewer only at its end, and none of a directory.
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

// List returns a directory's entries, by name.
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

// ReadLink returns what a link says.
func (c Client) ReadLink(ctx context.Context, name string) (string, error) {
	_, target, err := c.do(ctx, opReadLink, name, 0, 0, nil)
	if err != nil || bytes.IndexByte(target, 0) < 0 {
		return string(target), err
	}
	return "", errGarbled
}

// Write is os.WriteFile.
func (c Client) Write(ctx context.Context, name string, content []byte, perm fs.FileMode) error {
	_, _, err := c.do(ctx, opWrite, name, int64(perm), 0, content)
	return err
}

// MkdirAll is os.MkdirAll.
func (c Client) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	_, _, err := c.do(ctx, opMkdirAll, name, int64(perm), 0, nil)
	return err
}

// Remove is os.Remove, or with all os.RemoveAll.
func (c Client) Remove(ctx context.Context, name string, all bool) error {
	_, _, err := c.do(ctx, map[bool]operation{true: opRemoveAll, false: opRemove}[all], name, 0, 0, nil)
	return err
}
