package qemu

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/wall/vm"
)

func TestArgumentsFitTheHostsSystem(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/file")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	c := vm.Config{Kernel: file, Initramfs: file, Image: file, Disk: file, Console: file}
	for _, want := range []struct {
		goos, kernel, initramfs string
		keepsOutOfCore          bool
	}{
		{"linux", "/dev/fd/3", "/dev/fd/4", true},
		{"darwin", file.Name(), file.Name(), false},
	} {
		args := (&hypervisor{board: hostBoard(), goos: want.goos}).buildCommandLine(c, file).args
		value := func(flag string) string { return args[slices.Index(args, flag)+1] }
		keepsOutOfCore := strings.Contains(value("-machine"), "dump-guest-core=off")
		if value("-kernel") != want.kernel || value("-initrd") != want.initramfs || keepsOutOfCore != want.keepsOutOfCore {
			t.Errorf("got %q, want %+v", args, want)
		}
	}
}
