package safefs

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestReadAndReplace(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if err := errors.Join(WriteCache(dir+"/a/kept", []byte("kept")), os.Symlink("a/kept", dir+"/link"), syscall.Mkfifo(dir+"/fifo", 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := ReplaceFile(root, "link", []byte("new")); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"a/kept": "kept", "link": "new"} {
		if got, err := ReadFile(root.OpenFile, name, 4); string(got) != want {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
	for name, want := range map[string]error{"a/kept": ErrTooLarge, "fifo": ErrIrregular, "a": ErrIrregular} {
		if _, err := ReadFile(root.OpenFile, name, 3); !errors.Is(err, want) {
			t.Errorf("%s gives %v, want %v", name, err, want)
		}
	}
}
