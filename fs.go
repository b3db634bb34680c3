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

// FS returns the files below dir, and works until ctx is done. A relative dir is resolved against the Config's
// Workspace.
func (s *Sandbox) FS(ctx context.Context, dir string) *FS {
	if dir == "" {
		dir = "."
	}
	return &FS{ctx, strings.TrimSuffix(dir, "/"), s.box.Files(s.notify)}
}

// withPath validates name, calls do with its path inside the sandbox, and wraps any error in an fs.PathError.
func withPath[T any](f *FS, op, name string, do func(path string) (T, error)) (result T, err error) {
	if !fs.ValidPath(name) {
		return result, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	result, err = do(f.dir + "/" + name)
	if err == nil {
		return result, nil
	}
	if errors.Is(publicError(err), ErrStopped) {
		err = publicError(err)
	}
	return result, &fs.PathError{Op: op, Path: name, Err: err}
}

// change is withPath for an operation that has no result.
func (f *FS) change(op, name string, do func(path string) error) error {
	_, err := withPath(f, op, name, func(path string) (struct{}, error) { return struct{}{}, do(path) })
	return err
}

// Open opens a file of any size, or a directory. No descriptor stays open inside: each read looks the file up by its
// name again.
func (f *FS) Open(name string) (fs.File, error) {
	return withPath(f, "open", name, func(path string) (fs.File, error) { return f.client.Open(f.ctx, path, name) })
}

// ReadFile returns the content of a file of up to 64 MiB.
func (f *FS) ReadFile(name string) ([]byte, error) {
	return withPath(f, "read", name, func(path string) ([]byte, error) { return f.client.ReadAll(f.ctx, path) })
}

// ReadDir lists a directory of up to 100,000 entries, sorted by name.
func (f *FS) ReadDir(name string) ([]fs.DirEntry, error) {
	return withPath(f, "readdir", name, func(path string) ([]fs.DirEntry, error) { return f.client.List(f.ctx, path) })
}

// Stat describes a file, and follows links.
func (f *FS) Stat(name string) (fs.FileInfo, error) {
	return withPath(f, "stat", name, func(path string) (fs.FileInfo, error) { return f.client.Stat(f.ctx, path, true) })
}

// Lstat describes a file or a link.
func (f *FS) Lstat(name string) (fs.FileInfo, error) {
	return withPath(f, "lstat", name, func(path string) (fs.FileInfo, error) { return f.client.Stat(f.ctx, path, false) })
}

// ReadLink returns the target of a link.
func (f *FS) ReadLink(name string) (string, error) {
	return withPath(f, "readlink", name, func(path string) (string, error) { return f.client.ReadLink(f.ctx, path) })
}

// WriteFile replaces a file's content, or creates the file with perm. If the change goes to quarantine, Notify is
// called.
func (f *FS) WriteFile(name string, content []byte, perm fs.FileMode) error {
	return f.change("write", name, func(path string) error { return f.client.Write(f.ctx, path, content, perm) })
}

// MkdirAll creates a directory and any missing parents.
func (f *FS) MkdirAll(name string, perm fs.FileMode) error {
	return f.change("mkdir", name, func(path string) error { return f.client.MkdirAll(f.ctx, path, perm) })
}

// Remove removes a file or an empty directory.
func (f *FS) Remove(name string) error {
	return f.change("remove", name, func(path string) error { return f.client.Remove(f.ctx, path, false) })
}

// RemoveAll removes name and everything below it. It returns nil if name does not exist.
func (f *FS) RemoveAll(name string) error {
	return f.change("remove", name, func(path string) error { return f.client.Remove(f.ctx, path, true) })
}
