package kernel

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/therootcompany/xz"
)

const (
	debMagic = "!<arch>\n"
	// maxWindow limits a decompressor's memory. Kernels are compressed with windows of up to 128 MiB.
	maxWindow = 128 << 20
)

// decompress detects gzip, xz, zstd or lz4 at the start of r, and returns the decompressed data. Other data is
// returned as it is. Anything after the compressed stream is ignored.
func decompress(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	start, _ := buffered.Peek(6) // If this fails, the data is too short to be compressed.
	switch magic := string(start); {
	case strings.HasPrefix(magic, "\x1f\x8b"):
		stream, err := gzip.NewReader(buffered)
		if err == nil {
			stream.Multistream(false)
		}
		return stream, err
	case magic == "\xfd7zXZ\x00":
		stream, err := xz.NewReader(buffered, maxWindow)
		if err == nil {
			stream.Multistream(false)
		}
		return stream, err
	case strings.HasPrefix(magic, "\x28\xb5\x2f\xfd"):
		return zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	case strings.HasPrefix(magic, "\x02\x21\x4c\x18"):
		return lz4.NewReader(buffered), nil
	}
	return buffered, nil
}

// readAll reads r to the end, and fails if it has more than limit bytes.
func readAll(r io.Reader, limit int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("a file in it is over %d MiB", limit>>20)
	}
	return content, err
}

// decompressBytes is like decompress for data in memory. It fails if the result has more than limit bytes.
func decompressBytes(content []byte, limit int64) ([]byte, error) {
	stream, err := decompress(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return readAll(stream, limit)
}

// A spool stores the files of an archive until it is known which of them are needed.
type spool interface {
	io.Writer
	io.ReaderAt
}

// readDeb reads the kernel from a Debian package. A package is an ar archive whose member data.tar holds the files.
func readDeb(ctx context.Context, file *io.SectionReader, storage spool) (bundle, error) {
	var header [60]byte
	at := int64(len(debMagic))
	for range 16 {
		if _, err := file.ReadAt(header[:], at); err != nil {
			break
		}
		size, err := strconv.ParseUint(strings.TrimSpace(string(header[48:58])), 10, 40)
		if err != nil {
			break
		}
		at += int64(len(header))
		if bytes.HasPrefix(header[:], []byte("data.tar")) {
			stream, err := decompress(io.NewSectionReader(file, at, int64(size)))
			if err != nil {
				return bundle{}, err
			}
			return readTar(ctx, io.LimitReader(stream, maxPackage), storage)
		}
		at += int64(size + size%2)
	}
	return bundle{}, errors.New("the package is damaged")
}

// readTar finds the newest kernel, and its modules, in a tar archive of a root file system.
func readTar(ctx context.Context, r io.Reader, storage spool) (bundle, error) {
	kernels, modules := catalog{}, map[string]catalog{}
	var used int64
	for archive, count := tar.NewReader(r), 0; ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return bundle{}, err
		}
		release, name, ok := classify(header.Name)
		if !ok || header.Typeflag != tar.TypeReg {
			continue
		}
		count++
		if count > maxFiles || header.Size > maxKernel || used+header.Size > maxPackage {
			return bundle{}, fmt.Errorf("its kernels and modules are over %d files or %d GiB", maxFiles, maxPackage>>30)
		}
		if _, err := io.Copy(storage, archive); err != nil {
			return bundle{}, err
		}
		at := used
		used += header.Size
		size := header.Size
		read := func() ([]byte, error) { return io.ReadAll(io.NewSectionReader(storage, at, size)) }
		if name == "" {
			kernels[release] = read
		} else if modules[release] == nil {
			modules[release] = catalog{name: read}
		} else {
			modules[release][name] = read
		}
	}
	if len(kernels) == 0 {
		return bundle{}, errNoKernel
	}
	content, err := kernels[slices.MaxFunc(slices.Sorted(maps.Keys(kernels)), compareReleases)]()
	if err != nil {
		return bundle{}, err
	}
	kernel, err := readImage(content)
	return bundle{kernel, modules[kernel.release]}, err
}

// classify reports whether a path in a root file system is a kernel or belongs in a catalog, and for which kernel
// release. For a kernel the name is empty. Otherwise it is the file's name in the catalog.
func classify(file string) (release, name string, ok bool) {
	if len(file) > 1024 {
		return "", "", false
	}
	file = strings.TrimPrefix(path.Clean("/"+file), "/usr")
	if dir, base := path.Split(file); dir == "/boot/" {
		kind, release, _ := strings.Cut(base, "-")
		return release, "", kind == "vmlinuz" || kind == "vmlinux" || kind == "Image"
	}
	file, ok = strings.CutPrefix(file, "/lib/modules/")
	release, file, _ = strings.Cut(file, "/")
	if !ok || file == "vmlinuz" {
		return release, "", ok
	}
	name, ok = catalogName(file)
	return release, name, ok
}

// compareReleases compares two releases by the numbers in them, so that 6.1.0-9 sorts before 6.1.0-10.
func compareReleases(a, b string) int {
	numbers := func(release string) (all []int) {
		for digits := range strings.FieldsFuncSeq(release, func(r rune) bool { return r < '0' || r > '9' }) {
			n, _ := strconv.Atoi(digits) // On overflow, Atoi returns the largest int.
			all = append(all, n)
		}
		return all
	}
	return slices.Compare(numbers(a), numbers(b))
}
