package e2e

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

func apiReads(t *testing.T, files fs.FS, name, want string) {
	t.Helper()
	if got, err := fs.ReadFile(files, name); err != nil || string(got) != want {
		t.Errorf("%s: got %.80q, %v; want %.80q", name, got, err, want)
	}
}

func TestAPIFiles(t *testing.T) {
	lab.Core(t)
	lab.AsProgram(t, func(l *lab.Lab) {
		l.WriteFile(".gitignore", ".env\n")
		l.WriteFile(".env", "TOKEN=made-up\n")
		l.WriteFile("~/.ssh/id_ed25519", "made up")
		l.WriteFile("locked", "as it was")
		l.InitGit()
	}, func() {
		box := apiEnsure(t, paddock.Config{Protect: []string{"locked"}, Files: map[string][]byte{"/tmp/given": []byte("from memory")}})
		defer apiClose(t, box)
		files, tmp := box.FS(t.Context(), ""), box.FS(t.Context(), "/tmp")

		large := make([]byte, 1<<20+1)
		_, _ = rand.NewChaCha8([32]byte{}).Read(large)
		apiIs(t, "mkdir", files.MkdirAll("a/b", 0o755), nil)
		apiIs(t, "write", files.WriteFile("a/b/large", large, 0o700), nil)
		apiReads(t, files, "a/b/large", string(large))
		if file, err := files.Open("a/b/large"); err != nil {
			t.Error(err)
		} else if got, err := io.ReadAll(file); err != nil || !bytes.Equal(got, large) {
			t.Errorf("piece by piece: %d bytes, %v", len(got), err)
		}
		if got := apiSh(t, box, "stat -c '%a %s' a/b/large; mkfifo /tmp/fifo; ln -s ~/.ssh/id_ed25519 key; ln -s .env env"); got != "700 1048577" {
			t.Errorf("a command sees %q", got)
		}
		apiIs(t, "write nothing", files.WriteFile("a/b/large", nil, 0o600), nil)
		apiReads(t, files, "a/b/large", "")
		apiIs(t, "remove a full directory", files.Remove("a"), syscall.ENOTEMPTY)
		apiIs(t, "remove", files.Remove("a/b/large"), nil)
		apiIs(t, "remove it again", files.Remove("a/b/large"), fs.ErrNotExist)
		apiIs(t, "remove all", files.RemoveAll("a"), nil)

		read := func(files *paddock.FS, name string) error { _, err := files.ReadFile(name); return err }
		for _, name := range []string{".env", "env"} {
			if got, err := files.ReadFile(name); err != nil || !bytes.HasPrefix(got, []byte("TOKEN=paddock-stand-in-")) {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		}
		apiReads(t, tmp, "given", "from memory")
		apiIs(t, "removed", read(files, "a"), fs.ErrNotExist)
		apiIs(t, "a link to the host's", read(files, "key"), fs.ErrNotExist)
		apiIs(t, "the host's", read(box.FS(t.Context(), filepath.Join(os.Getenv("HOME"), ".ssh")), "id_ed25519"), fs.ErrNotExist)
		apiIs(t, "a directory", read(files, ".git"), syscall.EISDIR)
		apiIs(t, "an invalid name", read(files, "../project/locked"), fs.ErrInvalid)
		apiIs(t, "a file from memory", tmp.WriteFile("given", nil, 0o600), fs.ErrPermission)
		apiIs(t, "write a protected file", files.WriteFile("locked", []byte("x"), 0o600), fs.ErrPermission)
		for _, name := range []string{".env", ".git/hooks/pre-commit"} {
			apiIs(t, "write "+name, files.WriteFile(name, []byte("planted"), 0o600), nil)
			if landed, _ := os.ReadFile(name); string(landed) == "planted" {
				t.Errorf("%s has landed", name)
			}
		}
		apiIs(t, "remove a protected file", files.Remove("locked"), fs.ErrPermission)
		apiReads(t, files, "locked", "as it was")
		for what, err := range map[string]error{"a FIFO": read(tmp, "fifo"), "a device": read(box.FS(t.Context(), "/"), "dev/zero"), "into a FIFO": tmp.WriteFile("fifo", nil, 0)} {
			if err == nil || !strings.Contains(err.Error(), "not a regular file") {
				t.Errorf("%s: %v", what, err)
			}
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		apiIs(t, "after its context", read(box.FS(ended, "."), "locked"), context.Canceled)
	})
}

func TestAPIFilesAreAnFS(t *testing.T) {
	lab.AsProgram(t, func(*lab.Lab) {}, func() {
		box := apiEnsure(t, paddock.Config{})
		defer apiClose(t, box)
		apiSh(t, box, "mkdir -p /tmp/tree/sub && cd /tmp/tree && echo text > 'sub/é f' && ln -s 'sub/é f' link && truncate -s 65M /tmp/huge")
		if err := fstest.TestFS(box.FS(t.Context(), "/tmp/tree"), "sub/é f", "link"); err != nil {
			t.Error(err)
		}
		_, err := box.FS(t.Context(), "/tmp").ReadFile("huge")
		apiIs(t, "a file over the limit", err, syscall.EFBIG)
	})
}

func TestAPIFilesNeedNoShell(t *testing.T) {
	lab.OnlyOn(t, "native", "docker")
	lab.AsProgram(t, func(l *lab.Lab) { l.Setenv("IMAGE", lab.Bare.Path(t)) }, func() {
		box := apiEnsure(t, paddock.Config{Image: os.Getenv("IMAGE")})
		defer apiClose(t, box)
		_, err := box.FS(t.Context(), "/bin").Stat("sh")
		apiIs(t, "the shell", err, fs.ErrNotExist)
		files := box.FS(t.Context(), ".")
		apiIs(t, "write", files.WriteFile("note", []byte("no shell"), 0o644), nil)
		apiReads(t, files, "note", "no shell")
	})
}
