// Package binary finds a paddock for Linux that runs in any root filesystem, even one with no libc.
// Start at [Find].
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

// LibraryDir is where a Guest looks for its Libraries.
const LibraryDir = layout.RunDir + "/lib"

// A Guest is a program that can be process 1 of a sandbox. Its paths are real ones.
type Guest struct {
	Path string
	// Libraries is empty for a static program. Otherwise it is a directory of regular
	// files, which must be at LibraryDir wherever the program starts.
	Libraries string
}

// Loader returns the program among the Libraries that can start a Guest, given as its first argument, if they
// are beside that under the name "lib". Nothing need then be at LibraryDir.
func Loader(libraries string) string { return libraries + "/" + loaderName }

// Mounts puts the guest in a sandbox's tree.
func (g Guest) Mounts() []layout.Mount {
	mounts := []layout.Mount{{Kind: layout.Bind, Source: g.Path, Target: layout.Self}}
	if g.Libraries != "" {
		mounts = append(mounts, layout.Mount{Kind: layout.Bind, Source: g.Libraries, Target: LibraryDir})
	}
	return mounts
}

// Find returns the guest for an architecture, as GOARCH names it. That is the running program if it can be.
// One that was built with cgo is copied to cacheDir, along with its libraries.
// Otherwise it is paddock-guest-linux-ARCH, beside the program or in ../libexec/paddock.
func Find(h host.Host, cacheDir, arch string) (Guest, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return Guest{}, fmt.Errorf("finding paddock's own binary: %w", err)
	}
	if runtime.GOOS != "linux" || runtime.GOARCH != arch {
		return installed(h, self, arch)
	}
	program, err := elf.Open(self)
	if err != nil {
		return Guest{}, fmt.Errorf("reading paddock's own binary: %w", err)
	}
	defer program.Close()
	if segment(program, elf.PT_INTERP) == nil {
		return Guest{Path: self}, nil
	}
	guest, err := carry(self, program, filepath.Join(cacheDir, "guest"))
	if err != nil {
		return Guest{}, msg.WithHint(fmt.Errorf("%s needs the host's libraries, which cannot be taken along: %w", self, err), "build it with CGO_ENABLED=0")
	}
	return guest, nil
}

func installed(h host.Host, self, arch string) (Guest, error) {
	name, dir := "paddock-guest-linux-"+arch, filepath.Dir(self)
	build := fmt.Sprintf("install it from paddock's archive, or in its source: CGO_ENABLED=0 GOOS=linux GOARCH=%s go build -o %s ./cmd/paddock",
		arch, filepath.Join(dir, name))
	machine, ok := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]
	if !ok {
		return Guest{}, msg.WithHint(fmt.Errorf("paddock has no guest for linux/%s", arch), "use an image for amd64 or arm64")
	}
	// A sandbox that can write paddock itself gains nothing by writing its guest.
	if !h.Trusts(self) {
		h.Untrusted = nil
	}
	for _, place := range []string{dir, filepath.Join(dir, "..", "libexec", "paddock")} {
		path, _, err := h.Resolve(filepath.Join(place, name))
		if os.IsNotExist(err) {
			continue
		} else if err != nil {
			return Guest{}, msg.WithHint(err, build)
		}
		program, err := elf.Open(path)
		if err == nil {
			defer program.Close()
		}
		if err != nil || program.Machine != machine || segment(program, elf.PT_INTERP) != nil {
			return Guest{}, msg.WithHint(fmt.Errorf("%s is not a static program for linux/%s", path, arch), build)
		}
		return Guest{Path: path}, nil
	}
	return Guest{}, msg.WithHint(fmt.Errorf("%s, which runs inside the sandbox, is neither in %s nor in ../libexec/paddock", name, dir), build)
}

func segment(program *elf.File, kind elf.ProgType) *elf.Prog {
	if i := slices.IndexFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == kind }); i >= 0 {
		return program.Progs[i]
	}
	return nil
}
