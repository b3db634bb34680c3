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
	// maxWindow bounds the memory of a decompressor. Kernels are packed with up to 128 MiB.
	maxWindow = 128 << 20
)

// decompress undoes the compression that r starts with, if there is any. It ignores what follows the stream.
func decompress(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	start, _ := buffered.Peek(6) // too short to be compressed, if it fails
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

func readAll(r io.Reader, limit int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("a file in it is over %d MiB", limit>>20)
	}
	return content, err
}

// expand is decompress for what is in memory.
func expand(content []byte, limit int64) ([]byte, error) {
	stream, err := decompress(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return readAll(stream, limit)
}

// A spool keeps the files of an archive until it is known which are needed.
type spool interface {
	io.Writer
	io.ReaderAt
}

// readDeb reads a Debian package, which is an ar archive with the files in its member data.tar.
func readDeb(ctx context.Context, file *io.SectionReader, kept spool) (bundle, error) {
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
			return readTar(ctx, io.LimitReader(stream, maxPackage), kept)
		}
		at += int64(size + size%2)
	}
	return bundle{}, errors.New("the package is damaged")
}

// readTar finds the newest kernel in a root file system, and its modules.
func readTar(ctx context.Context, r io.Reader, kept spool) (bundle, error) {
	kernels, modules := catalog{}, map[string]catalog{}
	var used int64
	for archive, count := tar.NewReader(r), 0; ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return bundle{}, err
		}
		release, name, ok := classify(header.Name)
		if !ok || header.Typeflag != tar.TypeReg {
			continue
		}
		if count++; count > maxFiles || header.Size > maxKernel || used+header.Size > maxPackage {
			return bundle{}, fmt.Errorf("its kernels and modules are over %d files or %d GiB", maxFiles, maxPackage>>30)
		}
		if _, err := io.Copy(kept, archive); err != nil {
			return bundle{}, err
		}
		at := used
		used += header.Size
		size := header.Size
		read := func() ([]byte, error) { return io.ReadAll(io.NewSectionReader(kept, at, size)) }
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

// classify says whether a path in a root file system is a kernel, for which name is empty, or belongs in a catalog.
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

// compareReleases orders by the numbers in the names, so that 6.1.0-9 comes before 6.1.0-10.
func compareReleases(a, b string) int {
	numbers := func(release string) (all []int) {
		for digits := range strings.FieldsFuncSeq(release, func(r rune) bool { return r < '0' || r > '9' }) {
			n, _ := strconv.Atoi(digits) // the largest int, if it overflows
			all = append(all, n)
		}
		return all
	}
	return slices.Compare(numbers(a), numbers(b))
}
