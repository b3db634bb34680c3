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

// parcelLife is how old a parcel must be for a new one to displace it.
const parcelLife = 24 * time.Hour

// A parcel is one ELF file for the pod, with only what a loader reads: the symbols would double it.
// It is compressed, as it passes through the user's uplink and the API server.
type parcel struct {
	path string
	size int64
	// packed is its file in the cache.
	packed string
}

func pack(cache, from, to string) (parcel, error) {
	file, err := os.Open(from)
	if err != nil {
		return parcel{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return parcel{}, err
	}
	program, err := elf.NewFile(file)
	var header elf.Header64
	if err == nil {
		err = binary.Read(file, program.ByteOrder, &header)
	}
	if err != nil {
		return parcel{}, fmt.Errorf("reading %s: %w", from, err)
	}
	header.Shoff, header.Shnum, header.Shstrndx = 0, 0, 0
	key := sha256.Sum256([]byte(host.Stamp(from, info)))
	p := parcel{to, int64(header.Phoff) + int64(header.Phnum)*int64(header.Phentsize), fmt.Sprintf("%s/parcels/%x", cache, key[:16])}
	for _, segment := range program.Progs {
		p.size = max(p.size, int64(segment.Off+segment.Filesz))
	}
	if _, err := os.Stat(p.packed); err == nil {
		return p, nil
	}
	return p, p.keep(func(w io.Writer) error {
		err := binary.Write(w, program.ByteOrder, header)
		if err == nil {
			_, err = io.CopyN(w, file, p.size-int64(binary.Size(header)))
		}
		return err
	})
}

// keep writes the parcel's file, whole or not at all.
func (p parcel) keep(fill func(io.Writer) error) error {
	dir := filepath.Dir(p.packed)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > parcelLife {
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
	return os.Rename(file.Name(), p.packed)
}

func (p parcel) send(w io.Writer, packed bool) error {
	file, err := os.Open(p.packed)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	size, content := info.Size(), io.Reader(file)
	if !packed {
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
