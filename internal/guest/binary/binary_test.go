package binary

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func TestGuestThatIsInstalledApart(t *testing.T) {
	prefix, _ := filepath.EvalSymlinks(t.TempDir())
	self := prefix + "/bin/paddock"
	install := func(dir string, machine elf.Machine) string {
		header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1}
		copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
		content, err := binary.Append(nil, binary.LittleEndian, header)
		path := filepath.Join(prefix, dir, "paddock-guest-linux-arm64")
		if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o755)); err != nil {
			t.Fatal(err)
		}
		return path
	}
	want := func(h host.Host, path, failure string) {
		t.Helper()
		guest, err := findInstalled(h, self, "arm64")
		if guest.Path != path || err != nil && (failure == "" || !strings.Contains(err.Error(), failure) || !strings.Contains(msg.Hint(err), "GOARCH=arm64")) {
			t.Errorf("got %q and %v, want %q or %q", guest.Path, err, path, failure)
		}
	}
	want(host.Host{}, "", "is neither in")
	want(host.Host{}, install("libexec/paddock", elf.EM_AARCH64), "")
	want(host.Host{Untrusted: []string{prefix + "/libexec"}}, "", "the sandbox can write")
	want(host.Host{}, install("bin", elf.EM_AARCH64), "")
	install("bin", elf.EM_X86_64)
	want(host.Host{}, "", "is not a static program for linux/arm64")
}
