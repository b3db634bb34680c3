// Package kernel makes what a virtual machine boots from: a kernel, and an initramfs that holds
// the guest and the modules that it needs. Start at [Prepare]; inside, call [LoadModules].
//
// A package or an image may be hostile. Nothing in it is run on the host or unpacked under its own name.
package kernel

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Limits on what is read, after decompression.
const (
	maxKernel  = 512 << 20
	maxModule  = 256 << 20
	maxList    = 4 << 20
	maxPackage = 4 << 30 // a download, and all the kernels and modules of one archive
	maxFiles   = 100_000
	maxLoaded  = 256 // modules in one initramfs
)

const (
	// format changes with the layout of the cache or of the initramfs.
	format = "1"
	// unused is how long the cache keeps what nothing boots from.
	unused = 30 * 24 * time.Hour

	sourceHint = "name a kernel with --kernel: a file, a URL, or a Debian package such as linux-image-VERSION-cloud"
)

var errNoKernel = errors.New("it holds no kernel")

// A Request says what to boot.
type Request struct {
	// Source is a kernel or a Debian package, by path or by URL. A URL may end in #sha256=HEX.
	// If it is empty, the kernel comes from the image, or else from the host.
	Source string
	// ImageID changes whenever the content of Image does.
	ImageID string
	// Image, if set, opens the root file system as one tar.
	Image func() (io.ReadCloser, error)
	// Modules must be in the kernel or come with it. Optional ones are loaded where that works.
	Modules, Optional []string
	// Init is the program that becomes process 1, and Libraries is what it needs: see guestbin.Guest.
	Init, Libraries string
	// Cache is paddock's cache directory.
	Cache string
	Host  host.Host
	// Notify, if set, is told of slow work.
	Notify func(string)
}

// Boot names the files to start a machine with.
type Boot struct {
	Kernel, Initramfs string
	// Release is what uname -r says inside.
	Release string
	// ID changes whenever either file does.
	ID string
}

// Prepare makes the files, or finds them in the cache.
func Prepare(ctx context.Context, r Request) (Boot, error) {
	var absent []string
	for _, find := range r.sources() {
		from, err := find()
		var dir string
		if err == nil {
			dir, err = r.unpacked(ctx, from)
		}
		switch {
		case err == nil:
			return r.boot(dir)
		case r.Source == "" && errors.Is(err, errNoKernel):
			absent = append(absent, from.name)
		default:
			return Boot{}, msg.WithHint(fmt.Errorf("taking a kernel from %s: %s", from.name, msg.Escape(err.Error())), sourceHint)
		}
	}
	return Boot{}, msg.WithHint(errors.New("there is no kernel to boot in "+strings.Join(absent, " or in ")), sourceHint)
}

func key(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:12])
}

// unpacked returns a directory with the files kernel, modules and release. An empty one records that there is no kernel.
func (r Request) unpacked(ctx context.Context, from source) (string, error) {
	parent := filepath.Join(r.Cache, "kernels")
	dir := filepath.Join(parent, key(format, from.id, strings.Join(r.Modules, " "), strings.Join(r.Optional, " ")))
	if os.Chtimes(dir, time.Time{}, time.Now()) != nil {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return "", err
		}
		prune(parent, "", unused)
		fresh, err := os.MkdirTemp(parent, "new-")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(fresh)
		if r.Notify != nil {
			r.Notify("looking for a kernel in " + from.name + ", once")
		}
		if err := r.unpack(ctx, from, fresh); err != nil && (r.Source != "" || !errors.Is(err, errNoKernel)) {
			return "", err
		}
		if err := os.Rename(fresh, dir); err != nil && !errors.Is(err, fs.ErrExist) { // another start was quicker
			return "", err
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "kernel")); err != nil {
		return "", errNoKernel
	}
	return dir, nil
}

func (r Request) unpack(ctx context.Context, from source, dir string) error {
	spool, err := scratch(dir)
	if err != nil {
		return err
	}
	defer spool.Close()
	found, err := from.read(ctx, spool)
	if err != nil {
		return err
	}
	modules, err := found.modules.archive(r.Modules, r.Optional)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return errors.Join(safefs.ReplaceFile(root, "kernel", found.content), safefs.ReplaceFile(root, "modules", modules),
		safefs.ReplaceFile(root, "release", []byte(found.release)))
}

// scratch returns a file with no name, on the cache's disk: /tmp may be in memory.
func scratch(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "")
	if err == nil {
		_ = os.Remove(file.Name()) // at worst it goes with the directory
	}
	return file, err
}

func (r Request) boot(dir string) (Boot, error) {
	release, err := os.ReadFile(filepath.Join(dir, "release"))
	if err != nil {
		return Boot{}, err
	}
	info, err := os.Stat(r.Init)
	if err != nil {
		return Boot{}, err
	}
	const prefix = "initramfs-"
	id := key(filepath.Base(dir), host.Stamp(r.Libraries, info))
	b := Boot{Kernel: filepath.Join(dir, "kernel"), Initramfs: filepath.Join(dir, prefix+id), Release: string(release), ID: id}
	if os.Chtimes(b.Initramfs, time.Time{}, time.Now()) == nil {
		return b, nil
	}
	prune(dir, prefix, 24*time.Hour) // those of earlier builds of paddock
	if err := r.writeInitramfs(dir, prefix+id); err != nil {
		return Boot{}, fmt.Errorf("making the initramfs: %w", err)
	}
	return b, nil
}

// prune removes what has not been used for a while. What it cannot remove only takes room.
func prune(dir, prefix string, age time.Duration) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !strings.HasPrefix(e.Name(), prefix) }) {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > age {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}
