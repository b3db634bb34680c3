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
	guest, err := binary.Find(site.Host, site.Store.Cache, arch)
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
		p, err := pack(site.Store.Cache, filepath.Join(guest.Libraries, library.Name()), binary.LibraryDir+"/"+library.Name())
		if err != nil {
			return nil, err
		}
		parcels = append(parcels, p)
	}
	p, err := pack(site.Store.Cache, guest.Path, pod.Program)
	return append(parcels, p), err
}

// deliver sends the guest that fits the node, as pod.Deliver asks for it, and returns where it is in the pod.
func deliver(c *call, guestFor packer) (guest binary.Guest, err error) {
	var answers [2]string
	for i := range answers {
		if answers[i], err = c.line(); err != nil {
			return guest, err
		}
	}
	arch, ok := map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[answers[0]]
	if !ok {
		return guest, msg.WithHint(fmt.Errorf("paddock has no guest for the node's machine, %s", msg.Escape(msg.Clip(answers[0]))),
			"choose nodes with --kube-node-selector kubernetes.io/arch=amd64")
	}
	parcels, err := guestFor(arch)
	if err != nil {
		return guest, err
	}
	if guest.Path = pod.Program; len(parcels) > 1 {
		guest.Libraries = binary.LibraryDir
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
