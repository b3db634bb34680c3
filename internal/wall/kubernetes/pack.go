package kubernetes

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// maxCacheAge is the age after which a packed binary is removed from the cache, when a new one is added.
const maxCacheAge = 24 * time.Hour

// A packedBinary is an ELF file that is ready to be sent to the pod. It contains only what a loader reads, because the
// symbols would double its size. It is compressed, because it passes through the user's uplink and the API server.
type packedBinary struct {
	// path is the destination in the pod, and size is the size before compression.
	path string
	size int64
	// cachePath is the compressed file on the host.
	cachePath string
}

// pack strips and compresses the ELF file at from, unless the result is already in the cache. The file's path in the
// pod will be to.
func pack(cache, from, to string) (packedBinary, error) {
	file, err := os.Open(from)
	if err != nil {
		return packedBinary{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return packedBinary{}, err
	}
	program, err := elf.NewFile(file)
	var header elf.Header64
	if err == nil {
		err = binary.Read(file, program.ByteOrder, &header)
	}
	if err != nil {
		return packedBinary{}, fmt.Errorf("reading %s: %w", from, err)
	}
	// Drop the section table, and keep the file only up to the end of its last segment.
	header.Shoff, header.Shnum, header.Shstrndx = 0, 0, 0
	key := sha256.Sum256([]byte(host.Stamp(from, info)))
	packed := packedBinary{
		path:      to,
		size:      int64(header.Phoff) + int64(header.Phnum)*int64(header.Phentsize),
		cachePath: fmt.Sprintf("%s/parcels/%x", cache, key[:16]),
	}
	for _, segment := range program.Progs {
		packed.size = max(packed.size, int64(segment.Off+segment.Filesz))
	}
	if _, err := os.Stat(packed.cachePath); err == nil {
		return packed, nil
	}
	return packed, packed.writeCache(func(w io.Writer) error {
		err := binary.Write(w, program.ByteOrder, header)
		if err == nil {
			_, err = io.CopyN(w, file, packed.size-int64(binary.Size(header)))
		}
		return err
	})
}

// writeCache compresses what fill writes into the cache file, atomically. It also removes old files from the cache.
func (p packedBinary) writeCache(fill func(io.Writer) error) error {
	dir := filepath.Dir(p.cachePath)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > maxCacheAge {
			os.Remove(filepath.Join(dir, other.Name()))
		}
	}
	file, err := os.CreateTemp(dir, "new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	buffered := bufio.NewWriterSize(file, 64<<10)
	w, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err := cmp.Or(fill(w), w.Close(), buffered.Flush(), file.Sync(), file.Close()); err != nil {
		return fmt.Errorf("packing the guest: %w", err)
	}
	return os.Rename(file.Name(), p.cachePath)
}

// send writes a line with the size and the path, and then the content. The content is decompressed first unless
// compressed is true.
func (p packedBinary) send(w io.Writer, compressed bool) error {
	file, err := os.Open(p.cachePath)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	size, content := info.Size(), io.Reader(file)
	if !compressed {
		size = p.size
		if content, err = gzip.NewReader(file); err != nil {
			return err
		}
	}
	if _, err := fmt.Fprintln(w, size, p.path); err != nil {
		return err
	}
	_, err = io.CopyN(w, content, size)
	return err
}
