package disk

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func run(t *testing.T, tool string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		lab.Skip(t, tool+" is not installed")
	}
	out, err := exec.Command(tool, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", tool, err, out)
	}
	return string(out)
}

func TestBlankIsSoundAndSparse(t *testing.T) {
	for _, size := range []int64{MinSize, 3*MinSize + 5, 32 << 30, 1 << 40} {
		path := t.TempDir() + "/disk"
		if err := WriteBlank(path, size); err != nil {
			t.Fatal(err)
		}
		if out := run(t, "e2fsck", "-fn", path); strings.Contains(out, "? no") {
			t.Errorf("%d bytes:\n%s", size, out)
		}
		before, _ := os.Stat(path)
		if taken := before.Sys().(*syscall.Stat_t).Blocks * 512; taken > 1<<20 || before.Size() != size/MinSize*MinSize {
			t.Errorf("a disk of %d bytes has %d and takes %d", size, before.Size(), taken)
		}
		err := WriteBlank(path, size)
		if after, _ := os.Stat(path); err != nil || !os.SameFile(before, after) {
			t.Errorf("a second call replaced the disk: %v", err)
		}
	}
	if WriteBlank(t.TempDir()+"/disk", MinSize-1) == nil {
		t.Error("a disk that is too small was made")
	}
}

func tarOf(headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range headers {
		_ = w.WriteHeader(&h)
		io.WriteString(w, content(h))
	}
	w.Close()
	return out.Bytes()
}

func content(h tar.Header) string { return strings.Repeat(h.Name, int(h.Size))[:h.Size] }

func sample() []tar.Header {
	return []tar.Header{
		{Name: "./", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "usr/bin/su", Mode: 0o4755, Size: 3*blockSize + 1, Uid: 70000, Gid: 42, PAXRecords: map[string]string{"SCHILY.xattr.user.a": "b"}},
		{Name: "usr/", Typeflag: tar.TypeDir, Mode: 0o750},
		{Name: "../!empty", Mode: 0o644},
		{Name: "bin", Typeflag: tar.TypeSymlink, Linkname: "usr/bin"},
		{Name: "hard", Typeflag: tar.TypeLink, Linkname: "usr/bin/su"},
	}
}

func TestImageHoldsItsFiles(t *testing.T) {
	headers, dir := sample(), t.TempDir()
	for i := range 400 {
		headers = append(headers, tar.Header{Name: fmt.Sprintf("many/%0*d", 1+i%200, i), Mode: 0o644, Size: int64(i * 31)})
	}
	if err := WriteImage(dir+"/disk", bytes.NewReader(tarOf(headers...))); err != nil {
		t.Fatal(err)
	}
	run(t, "fsck.erofs", "--extract="+dir+"/files", dir+"/disk")
	for _, h := range headers {
		if h.Typeflag != 0 {
			continue
		}
		if got, err := os.ReadFile(dir + "/files/" + strings.TrimPrefix(h.Name, "../")); err != nil || string(got) != content(h) {
			t.Errorf("%s has %d bytes, %v", h.Name, len(got), err)
		}
	}
	if target, _ := os.Readlink(dir + "/files/bin"); target != "usr/bin" {
		t.Errorf("the link says %q", target)
	}
	out := run(t, "dump.erofs", "--path=/hard", dir+"/disk")
	for _, want := range []string{"Uid: 70000", "Gid: 42", "Links: 2", "Xattr size: 20"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in\n%s", want, out)
		}
	}
}

func TestImageRefusals(t *testing.T) {
	for want, h := range map[string]tar.Header{
		"not a directory": {Name: "bin/sh"},
		"to no file":      {Name: "loop", Typeflag: tar.TypeLink, Linkname: "usr"},
		"too long":        {Name: strings.Repeat("n", 256)},
		"the root":        {Name: "."},
	} {
		dir := t.TempDir()
		if err := WriteImage(dir+"/disk", bytes.NewReader(tarOf(append(sample(), h)...))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	}
}

type counter struct{ size int }

func (c *counter) Write(p []byte) (int, error)          { c.size += len(p); return len(p), nil }
func (*counter) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

func FuzzImage(f *testing.F) {
	f.Add(tarOf(sample()...))
	f.Fuzz(func(t *testing.T, files []byte) {
		const limit = 1 << 20
		var out counter
		if err := writeImage(&out, bytes.NewReader(files), limit); out.size > limit || err == nil && out.size%blockSize != 0 {
			t.Errorf("%d bytes were written", out.size)
		}
	})
}
