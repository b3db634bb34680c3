package kernel

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

var le = binary.LittleEndian

func zip(content []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	w.Write(content)
	w.Close()
	return out.Bytes()
}

// bootable makes the least that passes for this architecture's kernel, as it is shipped and as it is booted.
func bootable(release string) (shipped, booted []byte) {
	booted = append(make([]byte, 144), "Linux version %s\x00Linux version "+release+" (made up)"...)
	if runtime.GOARCH == "arm64" {
		copy(booted[56:], "ARM\x64")
		return zip(booted), booted
	}
	copy(booted, elfMagic)
	booted[32], booted[54], booted[56] = 64, 56, 1
	booted[64], booted[72], booted[96] = 4, 120, 16
	copy(booted[120:], "\x04\x00\x00\x00\x00\x00\x00\x00\x12\x00\x00\x00Xen\x00")
	shipped = make([]byte, 1024)
	shipped[0x1f1] = 1
	copy(shipped[0x202:], "HdrS")
	le.PutUint16(shipped[0x20e:], 0x100)
	copy(shipped[0x300:], release+" (made up)")
	le.PutUint32(shipped[0x24c:], uint32(len(zip(booted))))
	return slices.Concat(shipped, zip(booted)), booted
}

func moduleFile(info ...string) []byte {
	elf := append(make([]byte, 192), "\x00.modinfo\x00"+strings.Join(info, "\x00")...)
	copy(elf, elfMagic)
	elf[40], elf[58], elf[60] = 64, 64, 2
	elf[64+24], elf[64+32] = 192, 10
	elf[128], elf[128+24], elf[128+32] = 1, 202, byte(len(elf)-202)
	return elf
}

func system() map[string][]byte {
	old, _ := bootable("6.1.0-9")
	current, _ := bootable("6.1.0-10")
	const dir = "./usr/lib/modules/6.1.0-10/"
	return map[string][]byte{
		"./boot/vmlinuz-6.1.0-9":           old,
		"./boot/vmlinuz-6.1.0-10":          current,
		dir + builtinList:                  []byte("kernel/fs/ext4/ext4.ko\n"),
		dir + "kernel/virtio-blk.ko":       moduleFile("depends=virtio,virtio_ring"),
		dir + "kernel/virtio.ko.gz":        zip(moduleFile("depends=virtio_ring")),
		dir + "kernel/virtio_ring.ko":      moduleFile("depends=virtio_blk"),
		dir + "kernel/erofs.ko":            moduleFile("depends=ext4", "softdep=pre: crypto-crc32c post: unused"),
		dir + "kernel/crc32c_generic.ko":   moduleFile("depends="),
		dir + "kernel/unused.ko":           moduleFile("depends="),
		dir + "kernel/kvm.ko":              moduleFile("depends="),
		dir + "kernel/broken.ko":           []byte("text"),
		"./usr/lib/modules/6.1.0-9/old.ko": moduleFile("depends="),
	}
}

func tarOf(files map[string][]byte) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for name, content := range files {
		_ = w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
		w.Write(content)
	}
	w.Close()
	return out.Bytes()
}

func debOf(files map[string][]byte) []byte {
	data := zip(tarOf(files))
	return fmt.Appendf(nil, "%s%-48s%-10d`\n2.0\n%-48s%-10d`\n%s", debMagic, "debian-binary", 3, "data.tar.gz", len(data), data)
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	} else if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func request(t *testing.T, source string) Request {
	return Request{
		Source: source, Modules: []string{"virtio_blk", "ext4", "erofs"}, Optional: []string{"absent", "kvm"},
		Init: write(t, t.TempDir()+"/guest", []byte("the guest")), Cache: t.TempDir(),
	}
}

func serve(t *testing.T, content []byte) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Write(content) }))
	t.Cleanup(server.Close)
	return server.URL + "/kernel"
}

func TestEverySourceGivesTheSameBoot(t *testing.T) {
	tree, deb := t.TempDir(), debOf(system())
	for name, content := range system() {
		write(t, filepath.Join(tree, name), content)
	}
	for name, source := range map[string]string{
		"file":    tree + "/boot/vmlinuz-6.1.0-10",
		"package": write(t, tree+"/kernel.deb", deb),
		"URL":     fmt.Sprintf("%s#sha256=%x", serve(t, deb), sha256.Sum256(deb)),
		"image":   "",
	} {
		t.Run(name, func(t *testing.T) {
			r, unpacked := request(t, source), 0
			r.Image = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(tarOf(system()))), nil }
			r.Notify = func(string) { unpacked++ }
			boot, err := Prepare(t.Context(), r)
			if err != nil {
				t.Fatal(err)
			}
			_, want := bootable("6.1.0-10")
			if got, _ := os.ReadFile(boot.Kernel); !bytes.Equal(got, want) || boot.Release != "6.1.0-10" {
				t.Errorf("release %s, kernel %q", boot.Release, got)
			}
			initramfs, _ := os.ReadFile(boot.Initramfs)
			const order = "[000-virtio_ring 001-virtio 002-virtio_blk 003-crc32c_generic 004-erofs 005-kvm.optional the guest]"
			if got := fmt.Sprintf("%s", regexp.MustCompile(`\d{3}-[\w.]+|the guest`).FindAll(initramfs, -1)); got != order {
				t.Errorf("the initramfs holds %s", got)
			}

			if again, err := Prepare(t.Context(), r); again != boot || err != nil {
				t.Errorf("the second time: %v, %v", again, err)
			}
			write(t, r.Init, []byte("a newer guest"))
			if newer, err := Prepare(t.Context(), r); newer.ID == boot.ID || newer.Initramfs == boot.Initramfs || unpacked != 1 || err != nil {
				t.Errorf("with a newer guest: %v, %v, unpacked %d times", newer, err, unpacked)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	deb := debOf(system())
	file := func(content []byte) string { return write(t, t.TempDir()+"/kernel", content) }
	for _, c := range []struct{ source, module, want string }{
		{file(deb), "old", "lacks the module old"},
		{file(deb), "broken", "the module broken is damaged"},
		{file(deb[:len(deb)/2]), "ext4", "unexpected EOF"},
		{file(debOf(nil)), "ext4", "holds no kernel"},
		{file([]byte("text")), "ext4", "neither a Linux kernel nor"},
		{file(moduleFile()), "ext4", "CONFIG_PVH"},
		{t.TempDir(), "ext4", "not a regular file"},
		{serve(t, deb), "ext4", "must be https"},
		{serve(t, deb) + "#sha256=12", "ext4", "64 hex digits"},
		{serve(t, deb) + "#sha256=" + strings.Repeat("0", 64), "ext4", "not the one that was asked for"},
	} {
		r := request(t, c.source)
		r.Modules = []string{c.module}
		if _, err := Prepare(t.Context(), r); err == nil || !strings.Contains(err.Error(), c.want) || msg.Hint(err) == "" {
			t.Errorf("got %v, want %q and a hint", err, c.want)
		}
	}
}

type memory struct{ bytes.Buffer }

func (m *memory) ReadAt(p []byte, at int64) (int, error) {
	return bytes.NewReader(m.Bytes()).ReadAt(p, at)
}

func FuzzPackage(f *testing.F) {
	f.Add(debOf(system()))
	f.Add(fmt.Appendf(nil, "%s%-48s%-10d`\n%s", debMagic, "data.tar", 1<<20, tarOf(system())))
	f.Fuzz(func(t *testing.T, deb []byte) {
		found, err := readDeb(t.Context(), io.NewSectionReader(bytes.NewReader(deb), 0, int64(len(deb))), new(memory))
		if err != nil {
			return
		}
		if archive, _ := found.modules.archive([]string{"virtio_blk"}, []string{"erofs"}); len(archive)%4 != 0 {
			t.Errorf("an archive of %d bytes", len(archive))
		}
	})
}

func FuzzImage(f *testing.F) {
	shipped, booted := bootable("6.1.0")
	f.Add(shipped)
	f.Add(booted)
	f.Add(moduleFile("depends=a"))
	f.Fuzz(func(t *testing.T, content []byte) {
		section(content, ".modinfo")
		if kernel, err := readImage(content); err == nil && (!filepath.IsLocal(kernel.release) || strings.Contains(kernel.release, "/")) {
			t.Errorf("the release is %q", kernel.release)
		}
	})
}
