package kubernetes

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/guestbin"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
)

// A parcel is one file for the pod. It is compressed, as it passes through the user's uplink and the API server.
type parcel struct {
	path   string
	size   int64
	packed []byte
}

// A packer returns the guest for an architecture: its libraries, if it has any, and then the program.
type packer func(arch string) ([]parcel, error)

// startPacking begins with the likeliest guest, while the pod starts.
func startPacking(site wall.Site) packer {
	likeliest := sync.OnceValues(func() ([]parcel, error) { return packGuest(site, runtime.GOARCH) })
	go likeliest() //nolint:errcheck // it counts only if the node is of that kind
	return func(arch string) ([]parcel, error) {
		if arch == runtime.GOARCH {
			return likeliest()
		}
		return packGuest(site, arch)
	}
}

func packGuest(site wall.Site, arch string) (parcels []parcel, err error) {
	guest, err := guestbin.Find(site.Host, site.Store.Cache, arch)
	if err != nil {
		return nil, err
	}
	var libraries []os.DirEntry
	if guest.Libraries != "" {
		if libraries, err = os.ReadDir(guest.Libraries); err != nil {
			return nil, err
		}
	}
	for _, library := range libraries {
		p, err := pack(filepath.Join(guest.Libraries, library.Name()), guestbin.LibraryDir+"/"+library.Name())
		if err != nil {
			return nil, err
		}
		parcels = append(parcels, p)
	}
	p, err := pack(guest.Path, pod.Program)
	return append(parcels, p), err
}

// pack takes only what a loader reads of an ELF file. The symbols would double the parcel.
func pack(from, to string) (parcel, error) {
	file, err := os.Open(from)
	if err != nil {
		return parcel{}, err
	}
	defer file.Close()
	program, err := elf.NewFile(file)
	var header elf.Header64
	if err == nil {
		err = binary.Read(file, program.ByteOrder, &header)
	}
	if err != nil {
		return parcel{}, fmt.Errorf("reading %s: %w", from, err)
	}
	header.Shoff, header.Shnum, header.Shstrndx = 0, 0, 0
	p := parcel{path: to, size: int64(header.Phoff) + int64(header.Phnum)*int64(header.Phentsize)}
	for _, segment := range program.Progs {
		p.size = max(p.size, int64(segment.Off+segment.Filesz))
	}
	var packed bytes.Buffer
	packed.Grow(int(p.size / 2))
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_ = binary.Write(w, program.ByteOrder, header) // to memory
	if _, err := io.CopyN(w, file, p.size-int64(binary.Size(header))); err != nil {
		return parcel{}, fmt.Errorf("reading %s: %w", from, err)
	}
	err = w.Close()
	p.packed = packed.Bytes()
	return p, err
}

// deliver sends the guest that fits the node, as pod.Deliver asks for it, and returns where it is in the pod.
func deliver(c *call, guestFor packer) (guest guestbin.Guest, err error) {
	var answers [2]string
	for i := range answers {
		if answers[i], err = c.line(); err != nil {
			return guest, err
		}
	}
	arch, ok := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[answers[0]]
	if !ok {
		return guest, hint.With(fmt.Errorf("paddock has no guest for the node's machine, %s", text.Escape(text.Clip(answers[0]))),
			"choose nodes with --kube-node-selector kubernetes.io/arch=amd64")
	}
	parcels, err := guestFor(arch)
	if err != nil {
		return guest, err
	}
	if guest.Path = pod.Program; len(parcels) > 1 {
		guest.Libraries = guestbin.LibraryDir
	}
	for _, p := range parcels {
		if err := p.send(c, strings.HasPrefix(answers[1], "gzip")); err != nil {
			return guest, c.failure(err)
		}
		if _, err := c.line(); err != nil {
			return guest, err
		}
	}
	return guest, c.awaitReady()
}

func (p parcel) send(w io.Writer, packed bool) (err error) {
	size, content := int64(len(p.packed)), io.Reader(bytes.NewReader(p.packed))
	if !packed {
		size = p.size
		content, err = gzip.NewReader(content)
	}
	if err == nil {
		_, err = io.Copy(w, io.MultiReader(strings.NewReader(fmt.Sprintln(size, p.path)), content))
	}
	return err
}
