// Package binary finds a Linux build of paddock that can run as the guest in any root file system, even one without a C
// library. Start reading at [Find].
package binary

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// LibraryDir is the directory in the sandbox where a Guest looks for its Libraries.
const LibraryDir = layout.RunDir + "/lib"

// A Guest is a program that can be process 1 of a sandbox. Its paths contain no symlinks.
type Guest struct {
	Path string
	// Libraries is empty for a static program. Otherwise it is a directory of regular files, which must appear at
	// LibraryDir wherever the program is started.
	Libraries string
}

// Loader returns the path of the dynamic loader in a Guest's Libraries. The loader starts the Guest that is given as
// its first argument, provided that the libraries are in a directory called "lib" next to the Guest. Nothing needs to
// be at LibraryDir in that case.
func Loader(libraries string) string { return libraries + "/" + loaderName }

// Mounts returns the mounts that put the guest and its libraries in a sandbox's file tree.
func (g Guest) Mounts() []layout.Mount {
	mounts := []layout.Mount{{Kind: layout.Bind, Source: g.Path, Target: layout.Self}}
	if g.Libraries != "" {
		mounts = append(mounts, layout.Mount{Kind: layout.Bind, Source: g.Libraries, Target: LibraryDir})
	}
	return mounts
}

// Find returns the guest for arch, which is a GOARCH value.
//
// On Linux with the same architecture, the guest is the running program. If that was built with cgo, it is copied to
// cacheDir together with its libraries. On any other host, the guest is the file paddock-guest-linux-ARCH, next to the
// running program or in ../libexec/paddock.
func Find(h host.Host, cacheDir, arch string) (Guest, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return Guest{}, fmt.Errorf("finding paddock's own binary: %w", err)
	}
	if runtime.GOOS != "linux" || runtime.GOARCH != arch {
		return findInstalled(h, self, arch)
	}
	program, err := elf.Open(self)
	if err != nil {
		return Guest{}, fmt.Errorf("reading paddock's own binary: %w", err)
	}
	defer program.Close()
	if findSegment(program, elf.PT_INTERP) == nil {
		return Guest{Path: self}, nil
	}
	guest, err := bundle(self, program, filepath.Join(cacheDir, "guest"))
	if err != nil {
		return Guest{}, msg.WithHint(fmt.Errorf("%s needs the host's libraries, which cannot be taken along: %w", self, err), "build it with CGO_ENABLED=0")
	}
	return guest, nil
}

// findInstalled looks for a guest that was installed separately from self, the running program.
func findInstalled(h host.Host, self, arch string) (Guest, error) {
	name, dir := "paddock-guest-linux-"+arch, filepath.Dir(self)
	buildHint := fmt.Sprintf("install it from paddock's archive, or in its source: CGO_ENABLED=0 GOOS=linux GOARCH=%s go build -o %s ./cmd/paddock",
		arch, filepath.Join(dir, name))
	machine, ok := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]
	if !ok {
		return Guest{}, msg.WithHint(fmt.Errorf("paddock has no guest for linux/%s", arch), "use an image for amd64 or arm64")
	}
	// If the sandbox can overwrite paddock itself, it gains nothing by overwriting the guest, so that is not checked.
	if !h.Trusts(self) {
		h.Untrusted = nil
	}
	for _, searchDir := range []string{dir, filepath.Join(dir, "..", "libexec", "paddock")} {
		path, _, err := h.Resolve(filepath.Join(searchDir, name))
		if os.IsNotExist(err) {
			continue
		}
		if err != nil {
			return Guest{}, msg.WithHint(err, buildHint)
		}
		program, err := elf.Open(path)
		if err == nil {
			defer program.Close()
		}
		if err != nil || program.Machine != machine || findSegment(program, elf.PT_INTERP) != nil {
			return Guest{}, msg.WithHint(fmt.Errorf("%s is not a static program for linux/%s", path, arch), buildHint)
		}
		return Guest{Path: path}, nil
	}
	return Guest{}, msg.WithHint(fmt.Errorf("%s, which runs inside the sandbox, is neither in %s nor in ../libexec/paddock", name, dir), buildHint)
}

// findSegment returns the first segment of the given type, or nil.
func findSegment(program *elf.File, kind elf.ProgType) *elf.Prog {
	if i := slices.IndexFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == kind }); i >= 0 {
		return program.Progs[i]
	}
	return nil
}
