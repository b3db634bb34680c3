package kernel

import (
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// The initramfs has the modules in moduleDir, under names that sort in the order in which they must be loaded.
const (
	moduleDir      = "modules"
	optionalSuffix = ".optional"
)

// A cpio is an archive in the kernel's "newc" format. It is not compressed, because copying it is faster than
// decompressing it.
type cpio []byte

func (c *cpio) add(name string, mode uint32, content []byte) {
	var major, minor int
	if mode&unix.S_IFMT == unix.S_IFCHR {
		major, minor = 5, 1 // The console is the only device in the archive.
	}
	// After the magic number come the inode, mode, owner, group, link count, time and size, the two numbers of the
	// file system's device and of the file's own, the length of the name, and a checksum.
	*c = append(*c, "070701"...)
	for _, field := range []int{0, int(mode), 0, 0, 1, 0, len(content), 0, 0, major, minor, len(name) + 1, 0} {
		*c = fmt.Appendf(*c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		*c = append(*c, part...)
		*c = append(*c, make([]byte, -len(*c)&3)...)
	}
}

// archive returns the part of an initramfs that does not depend on the guest: the console device and the modules.
func (c catalog) archive(needed, optional []string) (cpio, error) {
	modules, err := c.resolve(needed, optional)
	var archive cpio
	archive.add("dev", unix.S_IFDIR|0o755, nil)
	archive.add("dev/console", unix.S_IFCHR|0o600, nil)
	archive.add(moduleDir, unix.S_IFDIR|0o755, nil)
	for i, m := range modules {
		name := fmt.Sprintf("%s/%03d-%s", moduleDir, i, m.name)
		if m.optional {
			name += optionalSuffix
		}
		archive.add(name, unix.S_IFREG|0o644, m.content)
	}
	return archive, err
}

// writeInitramfs appends the guest to the cached archive of modules in dir, and writes the result to name in dir.
func (r Request) writeInitramfs(dir, name string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var archive cpio
	if archive, err = root.ReadFile("modules"); err != nil {
		return err
	}
	program, err := os.ReadFile(r.Init)
	if err != nil {
		return err
	}
	archive.add("init", unix.S_IFREG|0o755, program)
	if r.Libraries != "" {
		if err := archive.addLibraries(r.Libraries); err != nil {
			return err
		}
	}
	archive.add("TRAILER!!!", 0, nil)
	return safefs.ReplaceFile(root, name, archive)
}

// addLibraries adds the files in the host's directory from to the archive, under binary.LibraryDir.
func (c *cpio) addLibraries(from string) error {
	var dir string
	for name := range strings.SplitSeq(binary.LibraryDir[1:], "/") {
		dir = path.Join(dir, name)
		c.add(dir, unix.S_IFDIR|0o755, nil)
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		content, err := os.ReadFile(path.Join(from, entry.Name()))
		if err != nil {
			return err
		}
		c.add(path.Join(dir, entry.Name()), unix.S_IFREG|0o755, content)
	}
	return err
}
