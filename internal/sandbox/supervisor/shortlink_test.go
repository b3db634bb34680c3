package supervisor

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestShortLinkReachesADeepSocket(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	short, release, err := shortLink(dir)
	if err != nil {
		t.Fatal(err)
	}
	address := filepath.Join(short, socketFile)
	listener, err := net.Listen("unix", address)
	if err != nil || len(address) > maxSocketPath {
		t.Fatalf("listening at %s: %v", address, err)
	}
	defer listener.Close()
	release()
	if _, err := os.Lstat(filepath.Dir(short)); err == nil {
		t.Errorf("%s was left behind", filepath.Dir(short))
	}
	if info, err := os.Lstat(filepath.Join(dir, socketFile)); err != nil || info.Mode().Type() != fs.ModeSocket {
		t.Fatalf("the socket is not in its directory: %v", err)
	}

	short, release, err = shortLink(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	conn, err := net.Dial("unix", filepath.Join(short, socketFile))
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}

func TestShortLinkLeavesAPathThatFits(t *testing.T) {
	fits := "/" + strings.Repeat("a", maxSocketPath-len("//"+socketFile))
	for dir, kept := range map[string]bool{fits: true, fits + "a": false} {
		short, release, err := shortLink(dir)
		if err != nil {
			t.Fatal(err)
		}
		release()
		if (short == dir) != kept {
			t.Errorf("%s became %s", dir, short)
		}
	}
}
