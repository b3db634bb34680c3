package lab

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Path makes a name absolute: "~/x" is in the home, and "x" in the project. The other methods take such names.
func (l *Lab) Path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(l.Home, rest)
	}
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(l.Project, name)
}

// AsUser calls f so that the files, links and sockets that it makes belong to the user. An error fails the test.
func (l *Lab) AsUser(f func() error) {
	l.t.Helper()
	l.check(l.session.do(f))
}

// Mkdir makes a directory of the user's, with its parents, and returns its path.
func (l *Lab) Mkdir(name string) string {
	l.t.Helper()
	path := l.Path(name)
	l.AsUser(func() error { return os.MkdirAll(path, 0o755) })
	return path
}

// WriteFile writes a file of the user's, with its parents, and returns its path.
// A new file that starts with "#!" is executable.
func (l *Lab) WriteFile(name, content string) string {
	l.t.Helper()
	path := l.Path(name)
	l.Mkdir(filepath.Dir(path))
	mode := os.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	l.AsUser(func() error {
		// A child forked by another test meanwhile would hold the file open, and running it would fail with ETXTBSY.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		return os.WriteFile(path, []byte(content), mode)
	})
	return path
}

// ReadFile returns a file's content.
func (l *Lab) ReadFile(name string) string {
	l.t.Helper()
	data, err := os.ReadFile(l.Path(name))
	l.check(err)
	return string(data)
}

// Exists reports whether there is anything by that name, a dangling link included.
func (l *Lab) Exists(name string) bool {
	_, err := os.Lstat(l.Path(name))
	return err == nil
}

// TempDir makes a directory of the user's in the machine's /tmp, until the test ends.
func (l *Lab) TempDir() (dir string) {
	l.t.Helper()
	l.AsUser(func() (err error) {
		if dir, err = os.MkdirTemp("/tmp", "lab"); err != nil {
			return err
		}
		return os.Chmod(dir, 0o755)
	})
	l.t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}
