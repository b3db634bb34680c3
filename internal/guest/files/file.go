package files

import (
	"context"
	"io"
	"io/fs"
	"syscall"
)

// Each read from the sandbox starts a process, so a file is fetched in chunks that double in size between these limits.
const (
	firstChunkSize = 256 << 10
	maxChunkSize   = 8 << 20
)

// Open opens a file or a directory. Later errors refer to it as displayName. Nothing stays open in the sandbox: each
// chunk is fetched by path.
func (c Client) Open(ctx context.Context, name, displayName string) (fs.File, error) {
	i, content, err := c.Read(ctx, name, 0, firstChunkSize)
	if err != nil {
		return nil, err
	}
	return &remoteFile{
		client: c, ctx: ctx, name: name, displayName: displayName, info: i,
		unread: content, chunkSize: firstChunkSize, atEOF: len(content) < firstChunkSize,
	}, nil
}

// A remoteFile is an fs.ReadDirFile for a file or directory in the sandbox.
type remoteFile struct {
	client            Client
	ctx               context.Context
	name, displayName string
	info              fs.FileInfo
	closed            bool

	// unread holds fetched bytes that start at offset. If atEOF is true, they are the rest of the file.
	unread            []byte
	offset, chunkSize int64
	atEOF             bool

	// entries holds the directory entries that ReadDir has not returned yet. It is valid once listed is true.
	entries []fs.DirEntry
	listed  bool
}

func (f *remoteFile) pathError(op string, err error) error {
	return &fs.PathError{Op: op, Path: f.displayName, Err: err}
}

func (f *remoteFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *remoteFile) Close() error {
	if f.closed {
		return f.pathError("close", fs.ErrClosed)
	}
	f.closed = true
	f.unread, f.entries = nil, nil
	return nil
}

func (f *remoteFile) Read(buf []byte) (int, error) {
	switch {
	case f.closed:
		return 0, f.pathError("read", fs.ErrClosed)
	case f.info.IsDir():
		return 0, f.pathError("read", syscall.EISDIR)
	case len(f.unread) == 0 && !f.atEOF:
		f.chunkSize = min(2*f.chunkSize, maxChunkSize)
		_, content, err := f.client.Read(f.ctx, f.name, f.offset, f.chunkSize)
		if err != nil {
			return 0, f.pathError("read", err)
		}
		f.unread = content
		f.atEOF = int64(len(content)) < f.chunkSize
	}
	if len(f.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(buf, f.unread)
	f.unread = f.unread[n:]
	f.offset += int64(n)
	return n, nil
}

func (f *remoteFile) ReadDir(count int) (entries []fs.DirEntry, err error) {
	if f.closed {
		return nil, f.pathError("readdir", fs.ErrClosed)
	}
	if !f.listed {
		if f.entries, err = f.client.List(f.ctx, f.name); err != nil {
			return nil, f.pathError("readdir", err)
		}
		f.listed = true
	}
	if count > 0 && len(f.entries) == 0 {
		return nil, io.EOF
	}
	if count <= 0 || count > len(f.entries) {
		count = len(f.entries)
	}
	entries, f.entries = f.entries[:count:count], f.entries[count:]
	return entries, nil
}
