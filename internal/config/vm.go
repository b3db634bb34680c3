package config

import (
	"errors"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

func (b *builder) setKernel(s Setting) error {
	kernel := s.Args[0]
	if kernel == "" {
		return s.invalidValue("a kernel", "give a file, a URL or a Debian package")
	}
	if !strings.Contains(kernel, "://") {
		kernel = absolute(b.host, s.dir, kernel)
	}
	b.Machine.Kernel = kernel
	return nil
}

func (b *builder) setDisk(s Setting) (err error) {
	if b.Machine.Disk, err = parseSize(s.Args[0]); err != nil {
		return s.fail(err, sizeHint)
	}
	if b.Machine.Disk < spec.MinDiskSize || b.Machine.Disk > spec.MaxDiskSize {
		return s.invalidValue("the size of a disk", "give one from 128MiB to 8TiB")
	}
	return nil
}

// checkVMSettings handles a kernel or a disk setting on any wall but vm: a flag is an error, and a file gets a notice.
// PADDOCK_KERNEL gets neither, because it is meant for whichever sandbox needs a kernel.
func (b *builder) checkVMSettings() error {
	if b.Wall == spec.VM {
		return nil
	}
	for _, key := range []modfile.Key{modfile.Kernel, modfile.Disk} {
		s, set := b.last(key)
		if !set || s.Layer == LayerEnviron {
			continue
		}
		if s.isFlag() {
			return s.fail(errors.New("only the vm wall has a kernel of its own"), "add --wall vm")
		}
		b.notice(s, s.String()+" is only for the vm wall, which this is not")
	}
	return nil
}
