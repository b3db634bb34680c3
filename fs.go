package paddock

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/files"
)

// An FS is a directory as a command in the sandbox sees it: a secret is absent or has stand-ins, a path under Protect
// fails with [fs.ErrPermission], and the rest of the host is not there. Links are followed, inside the sandbox.
//
// Names are those of [fs.ValidPath]. It implements [fs.ReadFileFS], [fs.ReadDirFS], [fs.StatFS] and [fs.ReadLinkFS],
// and its other methods work as those of package os do. Devices and FIFOs cannot be opened.
type FS struct {
	ctx    context.Context
	dir    string
	client files.Client
}

// FS returns the files below dir, for as long as ctx lasts. Unless dir is absolute, it starts at the Config's Workspace.
func (s *Sandbox) FS(ctx context.Context, dir string) *FS {
	if dir == "" {
		dir = "."
	}
	return &FS{ctx, strings.TrimSuffix(dir, "/"), s.box.Files(s.notify)}
}

// at calls do with the path of name inside.
func at[T any](f *FS, op, name string, do func(path string) (T, error)) (result T, err error) {
	if !fs.ValidPath(name) {
		err = fs.ErrInvalid
	} else if result, err = do(f.dir + "/" + name); err == nil {
		return result, nil
	} else if errors.Is(public(err), ErrStopped) {
		err = public(err)
	}
	return result, &fs.PathError{Op: op, Path: name, Err: err}
}

func (f *FS) change(op, name string, do func(path string) error) error {
	_, err := at(f, op, name, func(path string) (struct{}, error) { return struct{}{}, do(path) })
	return err
}

// Open opens a file of any size, or a directory. It is read piece by piece, each time by its name.
func (f *FS) Open(name string) (fs.File, error) {
	return at(f, "open", name, func(path string) (fs.File, error) { return f.client.Open(f.ctx, path, name) })
}

// ReadFile returns the content of a file of up to 64 MiB.
func (f *FS) ReadFile(name string) ([]byte, error) {
	return at(f, "read", name, func(path string) ([]byte, error) { return f.client.ReadAll(f.ctx, path) })
}

// ReadDir lists a directory of up to 100,000 entries, by name.
func (f *FS) ReadDir(name string) ([]fs.DirEntry, error) {
	return at(f, "readdir", name, func(path string) ([]fs.DirEntry, error) { return f.client.List(f.ctx, path) })
}

// Stat describes a file, or what a link leads to.
func (f *FS) Stat(name string) (fs.FileInfo, error) {
	return at(f, "stat", name, func(path string) (fs.FileInfo, error) { return f.client.Stat(f.ctx, path, true) })
}

// Lstat describes a file or a link.
func (f *FS) Lstat(name string) (fs.FileInfo, error) {
	return at(f, "lstat", name, func(path string) (fs.FileInfo, error) { return f.client.Stat(f.ctx, path, false) })
}

// ReadLink returns what a link says.
func (f *FS) ReadLink(name string) (string, error) {
	return at(f, "readlink", name, func(path string) (string, error) { return f.client.ReadLink(f.ctx, path) })
}

// WriteFile replaces a file's content, or makes it with perm. If it goes to quarantine, Notify is told.
func (f *FS) WriteFile(name string, content []byte, perm fs.FileMode) error {
	return f.change("write", name, func(path string) error { return f.client.Write(f.ctx, path, content, perm) })
}

// MkdirAll makes a directory and the parents that it lacks.
func (f *FS) MkdirAll(name string, perm fs.FileMode) error {
	return f.change("mkdir", name, func(path string) error { return f.client.MkdirAll(f.ctx, path, perm) })
}

// Remove removes a file or an empty directory.
func (f *FS) Remove(name string) error {
	return f.change("remove", name, func(path string) error { return f.client.Remove(f.ctx, path, false) })
}

// RemoveAll removes name and all below it. It is no error if there is none.
func (f *FS) RemoveAll(name string) error {
	return f.change("remove", name, func(path string) error { return f.client.Remove(f.ctx, path, true) })
}
