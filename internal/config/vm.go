package config

import (
	"errors"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/disk"
)

func (b *builder) kernel(s Setting) error {
	switch b.Machine.Kernel = s.Args[0]; {
	case b.Machine.Kernel == "":
		return s.bad("a kernel", "give a file, a URL or a Debian package")
	case !strings.Contains(b.Machine.Kernel, "://"):
		b.Machine.Kernel = absolute(b.host, s.dir, b.Machine.Kernel)
	}
	return nil
}

func (b *builder) disk(s Setting) (err error) {
	if b.Machine.Disk, err = parseSize(s.Args[0]); err != nil {
		return s.fail(err, sizeForm)
	} else if b.Machine.Disk < disk.MinSize || b.Machine.Disk > disk.MaxSize {
		return s.bad("the size of a disk", "give one from 128MiB to 8TiB")
	}
	return nil
}

// checkMachine says what becomes of a machine's settings on another wall. PADDOCK_KERNEL is for whichever sandbox needs one.
func (b *builder) checkMachine() error {
	for _, key := range []modfile.Key{modfile.Kernel, modfile.Disk} {
		switch s, set := b.last(key); {
		case !set || b.Wall == spec.VM || s.Layer == LayerEnviron:
		case s.isFlag():
			return s.fail(errors.New("only the vm wall has a kernel of its own"), "add --wall vm")
		default:
			b.notice(s, s.String()+" is only for the vm wall, which this is not")
		}
	}
	return nil
}
