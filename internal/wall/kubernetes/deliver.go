package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
)

// A guestPacker returns the guest's files for an architecture: first its libraries, if it has any, and then the
// program.
type guestPacker func(arch string) ([]packedBinary, error)

// startPacking starts to pack the guest for this machine's architecture in the background, while the pod starts. The
// node most likely has the same architecture.
func startPacking(opts wall.StartOptions) guestPacker {
	hostArch := sync.OnceValues(func() ([]packedBinary, error) { return packGuest(opts, runtime.GOARCH) })
	go hostArch() //nolint:errcheck // The error matters only if the node has this architecture.
	return func(arch string) ([]packedBinary, error) {
		if arch == runtime.GOARCH {
			return hostArch()
		}
		return packGuest(opts, arch)
	}
}

// packGuest finds the guest for an architecture, and packs its files.
func packGuest(opts wall.StartOptions, arch string) (binaries []packedBinary, err error) {
	guest, err := binary.Find(opts.Host, opts.Store.Cache, arch)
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
		packed, err := pack(opts.Store.Cache, filepath.Join(guest.Libraries, library.Name()), binary.LibraryDir+"/"+library.Name())
		if err != nil {
			return nil, err
		}
		binaries = append(binaries, packed)
	}
	packed, err := pack(opts.Store.Cache, guest.Path, pod.Program)
	return append(binaries, packed), err
}

// deliver sends the guest that fits the node's architecture, and returns the guest's paths in the pod.
// pod.DeliverCommand describes the exchange.
func deliver(proc *process, guestFor guestPacker) (guest binary.Guest, err error) {
	machine, err := proc.readLine()
	if err != nil {
		return guest, err
	}
	unpacker, err := proc.readLine()
	if err != nil {
		return guest, err
	}
	hasGzip := strings.HasPrefix(unpacker, "gzip")
	arch, ok := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine]
	if !ok {
		return guest, msg.WithHint(fmt.Errorf("paddock has no guest for the node's machine, %s", msg.Escape(msg.Clip(machine))),
			"choose nodes with --kube-node-selector kubernetes.io/arch=amd64")
	}
	binaries, err := guestFor(arch)
	if err != nil {
		return guest, err
	}
	guest.Path = pod.Program
	if len(binaries) > 1 {
		guest.Libraries = binary.LibraryDir
	}
	for _, packed := range binaries {
		if err := packed.send(proc, hasGzip); err != nil {
			return guest, proc.closeWithError(err)
		}
		if _, err := proc.readLine(); err != nil {
			return guest, err
		}
	}
	return guest, proc.awaitReady()
}
