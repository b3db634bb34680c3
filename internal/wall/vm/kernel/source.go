package kernel

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/network/hostproxy/download"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const downloadTimeout = 20 * time.Minute

// A source is one location that may have a kernel.
type source struct {
	// name describes the source to the user.
	name string
	// id changes whenever the source's content does.
	id string
	// read reads the kernel and its modules. It may store them in spool, which must stay open while the result is in
	// use.
	read func(ctx context.Context, spool *os.File) (bundle, error)
}

// A bundle is a kernel with the modules that come with it.
type bundle struct {
	image
	modules catalog
}

// sources returns functions that find the sources to try, in order. Each function returns a source with a name even if
// it fails.
func (r Request) sources() []func() (source, error) {
	switch {
	case strings.Contains(r.Source, "://"):
		return []func() (source, error){r.fromURL}
	case r.Source != "":
		return []func() (source, error){func() (source, error) { return fromFile(r.Source) }}
	case r.Image != nil:
		return []func() (source, error){r.fromImage, fromHost}
	}
	return []func() (source, error){fromHost}
}

func (r Request) fromImage() (source, error) {
	return source{"the image", r.ImageID, func(ctx context.Context, spool *os.File) (bundle, error) {
		stream, err := r.Image()
		if err != nil {
			return bundle{}, err
		}
		defer stream.Close()
		return readTar(ctx, stream, spool)
	}}, nil
}

// fromHost returns the host's running kernel, if the user can read its file.
func fromHost() (source, error) {
	var names unix.Utsname
	if runtime.GOOS == "linux" && unix.Uname(&names) == nil {
		release := unix.ByteSliceToString(names.Release[:])
		for _, path := range []string{"/boot/vmlinuz-" + release, "/lib/modules/" + release + "/vmlinuz"} {
			if unix.Access(path, unix.R_OK) == nil {
				return fromFile(path)
			}
		}
	}
	return source{name: "what you can read of this machine's /boot"}, errNoKernel
}

func fromFile(path string) (source, error) {
	from := source{name: msg.Escape(path)}
	info, err := os.Stat(path)
	if err != nil {
		return from, errors.Unwrap(err)
	}
	from.id = host.Stamp(path, info)
	from.read = func(ctx context.Context, spool *os.File) (bundle, error) {
		file, size, err := safefs.OpenRegular(os.OpenFile, path, maxPackage)
		if err != nil {
			return bundle{}, err
		}
		defer file.Close()
		dir := filepath.Dir(path)
		return readFile(ctx, io.NewSectionReader(file, 0, size), spool,
			dir+"/lib/modules", dir+"/../lib/modules", dir+"/../usr/lib/modules", dir+"/..", "/lib/modules")
	}
	return from, nil
}

// readFile reads a Debian package or a bare kernel. For a bare kernel, it looks for the modules in each of
// moduleRoots, in a directory that is named after the release.
func readFile(ctx context.Context, file *io.SectionReader, spool *os.File, moduleRoots ...string) (bundle, error) {
	start := make([]byte, len(debMagic))
	if _, err := file.ReadAt(start, 0); err == nil && string(start) == debMagic {
		return readDeb(ctx, file, spool)
	}
	content, err := readAll(file, maxKernel)
	if err != nil {
		return bundle{}, err
	}
	kernel, err := readImage(content)
	if err != nil {
		return bundle{}, err
	}
	for _, moduleRoot := range moduleRoots {
		if dir := filepath.Join(moduleRoot, kernel.release); unix.Access(dir+"/"+builtinList, unix.R_OK) == nil {
			modules, err := readDir(dir)
			return bundle{kernel, modules}, err
		}
	}
	return bundle{image: kernel}, nil
}

// readDir returns a catalog of the modules below dir.
func readDir(dir string) (catalog, error) {
	modules := catalog{}
	return modules, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if len(modules) >= maxFiles {
			return fmt.Errorf("%s has over %d modules", dir, maxFiles)
		}
		if name, ok := catalogName(path); ok {
			modules[name] = func() ([]byte, error) { return safefs.ReadFile(os.OpenFile, filepath.Join(dir, path), maxModule) }
		}
		return nil
	})
}

// fromURL returns a source that downloads the kernel. The URL must use https, or be pinned with a checksum.
func (r Request) fromURL() (source, error) {
	from := source{name: "the URL", id: r.Source}
	address, err := url.Parse(r.Source)
	if err != nil {
		return from, errors.Unwrap(err) // The outer error quotes the URL, which may hold a password.
	}
	from.name = msg.Escape(address.Host + address.Path)
	digits, pinned := strings.CutPrefix(address.Fragment, "sha256=")
	want, err := hex.DecodeString(digits)
	validPin := pinned && err == nil && len(want) == sha256.Size
	authenticated := address.Scheme == "https" || (address.Scheme == "http" && pinned)
	switch {
	case address.Fragment != "" && !validPin:
		return from, errors.New("after # there must be sha256= and 64 hex digits")
	case !authenticated:
		return from, errors.New("the URL must be https, or http with #sha256=HEX at its end")
	}
	from.read = func(ctx context.Context, spool *os.File) (bundle, error) {
		file, err := unnamedTempFile(filepath.Dir(spool.Name()))
		if err != nil {
			return bundle{}, err
		}
		defer file.Close()
		sum := sha256.New()
		size, err := r.fetch(ctx, io.MultiWriter(file, sum))
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			return bundle{}, withURL.Err
		}
		if err != nil {
			return bundle{}, err
		}
		if got := sum.Sum(nil); pinned && !bytes.Equal(got, want) {
			return bundle{}, fmt.Errorf("its sha256 is %x, not the one that was asked for", got)
		}
		return readFile(ctx, io.NewSectionReader(file, 0, size), spool)
	}
	return from, nil
}

// fetch downloads r.Source, and returns its size.
func (r Request) fetch(ctx context.Context, to io.Writer) (int64, error) {
	client, err := download.Client(r.Host)
	if err != nil {
		return 0, err
	}
	client.Timeout = downloadTimeout
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.Source, nil)
	if err != nil {
		return 0, err
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if code := response.StatusCode; code != http.StatusOK {
		return 0, fmt.Errorf("the server answered %d %s", code, http.StatusText(code))
	}
	return io.Copy(to, http.MaxBytesReader(nil, response.Body, maxPackage))
}
