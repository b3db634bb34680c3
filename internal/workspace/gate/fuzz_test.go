package gate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

func FuzzBase(f *testing.F) {
	top := &node{state: state{flags: flagDir}}
	top.ensure("a/b").state = state{userStamp: 2, copyStamp: 3, flags: flagSandboxWrote}
	tree := sealBlock(top.appendTo(make([]byte, blockHeader)))
	f.Add(tree[blockHeader:], append(state{userStamp: 4}.appendTo(nil), "a/c"...))
	f.Fuzz(func(t *testing.T, first, later []byte) {
		data := append(sealBlock(append(make([]byte, blockHeader), first...)), sealBlock(append(make([]byte, blockHeader), later...))...)
		read, _, size, err := decodeBase(data)
		if err != nil {
			return
		} else if size > len(data) {
			t.Fatalf("%d of %d bytes were read", size, len(data))
		}
		stored := sealBlock(read.appendTo(make([]byte, blockHeader)))
		if again, _, _, err := decodeBase(stored); err == nil && string(again.appendTo(nil)) != string(stored[blockHeader:]) {
			t.Error("it reads back as another tree")
		}
	})
}

// No two links that the gate lets land, in either order, lead out of the workspace as the kernel follows them.
func FuzzLinksStayInside(f *testing.F) {
	for _, seed := range [][2]string{{"..", "one/.."}, {"../d/two/x", "."}, {"/", "two"}, {"e/../..", "../.git"}, {"two/..", ".."}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		root, err := filepath.EvalSymlinks(t.TempDir())
		if err != nil || os.MkdirAll(root+"/d/e", 0o700) != nil {
			t.Fatal(err)
		}
		g := &Gate{Options: Options{Root: root}}
		if g.userRoot, err = safefs.OpenDir(root); err != nil {
			t.Fatal(err)
		}
		defer g.userRoot.Close()
		links := []string{root + "/d/one", root + "/d/two"}
		for i, target := range []string{first, second} {
			if _, inside := g.confinedTarget("d", strings.ReplaceAll(target, "ROOT", root)); inside {
				_ = os.Symlink(strings.ReplaceAll(target, "ROOT", root), links[i]) // the kernel refuses some
			}
		}
		for _, link := range links {
			if end, err := filepath.EvalSymlinks(link); err == nil && !host.Within(root, end) {
				t.Errorf("%s leads to %s", link, end)
			}
		}
	})
}
