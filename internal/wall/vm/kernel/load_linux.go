package kernel

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// LoadModules loads the modules from the initramfs, which must be the root file system. It then removes their files to
// free the memory.
func LoadModules() error {
	const dir = "/" + moduleDir
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		file, err := os.Open(dir + "/" + entry.Name())
		if err != nil {
			return err
		}
		err = unix.FinitModule(int(file.Fd()), "", 0)
		file.Close()
		if err != nil && !errors.Is(err, unix.EEXIST) && !strings.HasSuffix(entry.Name(), optionalSuffix) {
			_, name, _ := strings.Cut(entry.Name(), "-")
			return fmt.Errorf("loading the kernel's module %s: %w", name, err)
		}
	}
	return os.RemoveAll(dir)
}
