package files

import (
	"context"
	"io"
	"io/fs"
	"syscall"
)

// Each fetch is a process, so a file that is read to its end comes in pieces that grow from the one size to the other.
const (
	firstPiece = 256 << 10
	lastPiece  = 8 << 20
)

// Open opens a file or a directory, which errors call shown. Nothing is held open inside: each piece is fetched by the path.
func (c Client) Open(ctx context.Context, name, shown string) (fs.File, error) {
	i, content, err := c.Read(ctx, name, 0, firstPiece)
	if err != nil {
		return nil, err
	}
	return &file{client: c, ctx: ctx, name: name, shown: shown, info: i, unread: content, piece: firstPiece, ended: len(content) < firstPiece}, nil
}

type file struct {
	client      Client
	ctx         context.Context
	name, shown string
	info        fs.FileInfo
	closed      bool

	// unread starts at offset, and with ended it is the rest of the file.
	unread        []byte
	offset, piece int64
	ended         bool

	// entries are those of a directory that are yet to be read, once it is listed.
	entries []fs.DirEntry
	listed  bool
}

func (f *file) fail(op string, err error) error {
	return &fs.PathError{Op: op, Path: f.shown, Err: err}
}

func (f *file) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *file) Close() error {
	if f.closed {
		return f.fail("close", fs.ErrClosed)
	}
	f.closed, f.unread, f.entries = true, nil, nil
	return nil
}

func (f *file) Read(buf []byte) (int, error) {
	switch {
	case f.closed:
		return 0, f.fail("read", fs.ErrClosed)
	case f.info.IsDir():
		return 0, f.fail("read", syscall.EISDIR)
	case len(f.unread) == 0 && !f.ended:
		f.piece = min(2*f.piece, lastPiece)
		_, content, err := f.client.Read(f.ctx, f.name, f.offset, f.piece)
		if err != nil {
			return 0, f.fail("read", err)
		}
		f.unread, f.ended = content, int64(len(content)) < f.piece
	}
	if len(f.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(buf, f.unread)
	f.unread, f.offset = f.unread[n:], f.offset+int64(n)
	return n, nil
}

func (f *file) ReadDir(n int) (entries []fs.DirEntry, err error) {
	if f.closed {
		return nil, f.fail("readdir", fs.ErrClosed)
	} else if !f.listed {
		if f.entries, err = f.client.List(f.ctx, f.name); err != nil {
			return nil, f.fail("readdir", err)
		}
		f.listed = true
	}
	if n > 0 && len(f.entries) == 0 {
		return nil, io.EOF
	} else if n <= 0 || n > len(f.entries) {
		n = len(f.entries)
	}
	entries, f.entries = f.entries[:n:n], f.entries[n:]
	return entries, nil
}
