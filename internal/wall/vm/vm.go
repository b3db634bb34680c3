// Package vm is the wall that gives the guest a kernel of its own, in a virtual machine with no network device.
// Start at [Wall].
//
// Commands there are root, so nothing rests on the guest. A machine has two disks that the host never reads, and three
// serial ports: the link, the file server for the home and the shares, and the control of package machine.
package vm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/disk"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/kernel"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/machine"
)

const (
	// usualDisk takes room on the host only as it fills.
	usualDisk = 32 * gibibyte
	// diskPatience is for a hypervisor whose supervisor has just been killed.
	diskPatience = 3 * time.Second
)

// Wall starts machines with the hypervisor that Find returns.
type Wall struct {
	Find func(host.Host) (Hypervisor, error)
}

// Check is part of wall.Checker. Whether hardware that opens can boot a kernel, only a start finds out.
func (w Wall) Check(_ context.Context, h host.Host) (string, error) {
	hypervisor, err := w.Find(h)
	if err != nil {
		return "", err
	}
	hardware, unusable := hypervisor.Hardware()
	tries, err := attempts(h.Getenv(acceleratorVariable), hardware, "", unusable)
	switch {
	case err != nil:
		return "", fmt.Errorf("%w: %w", wall.ErrUnavailable, err)
	case tries[0].accelerator != Emulation:
		return string(hardware) + " opens, and is tried at the first boot", nil
	case unusable != nil:
		return "emulated, which is slow: " + unusable.Error(), nil
	}
	return "emulated, as " + acceleratorVariable + " asks", nil
}

// Start boots a machine, or restores the one that the sandbox has saved.
func (w Wall) Start(ctx context.Context, site wall.Site) (_ wall.Enclosure, err error) {
	e := &enclosure{site: site}
	defer func() {
		if err != nil {
			e.release()
		}
	}()
	asleep := site.Box.Record.Wanted.Asleep
	if !site.Lasting {
		asleep = nil
	}
	if asleep != nil && asleep.Protocol != machine.Version {
		return nil, msg.WithHint(
			fmt.Errorf("the snapshot of %s speaks version %d of the guest's protocol, and this paddock version %d", site.Box.ID, asleep.Protocol, machine.Version),
			"resume it with the paddock that took it, or give up its processes with paddock down "+site.Box.ID.String()+"; its disk is kept")
	}
	if e.hypervisor, err = w.Find(site.Host); err != nil {
		return nil, err
	}
	if err := e.claimMemory(); err != nil {
		return nil, err
	}
	if err := e.gather(ctx); err != nil {
		return nil, err
	}
	if e.setup, err = site.Setup(); err != nil {
		return nil, err
	}
	if err := e.start(ctx, asleep != nil); err != nil {
		return nil, err
	}
	go e.tend()
	return e, nil
}

func (e *enclosure) claimMemory() error {
	total, err := hostMemory()
	if err != nil {
		return err
	}
	if e.asked, err = shapeFor(e.site.Spec, total); err != nil {
		return err
	}
	held, err := stake(filepath.Join(e.site.Store.State, "machines"), claim{e.site.Box.ID.String(), e.asked.Memory, e.site.Lasting}, total)
	if err == nil {
		e.held = append(e.held, held)
	}
	return err
}

// gather finds the kernel and the disks, and makes those that are new.
func (e *enclosure) gather(ctx context.Context) error {
	site := e.site
	img, err := image.Cache{Host: site.Host, Store: site.Store, Notify: site.Notify}.ForSandbox(ctx, site.Box, site.Spec.Image)
	if err != nil {
		return err
	}
	e.held, e.imageID, e.env = append(e.held, img), img.ID, img.Config.Env
	guest, err := binary.Find(site.Host, site.Store.Cache, runtime.GOARCH)
	if err != nil {
		return err
	}
	request := KernelRequest(e.hypervisor, site.Spec.Nested)
	request.Source, request.Init, request.Libraries = site.Spec.Machine.Kernel, guest.Path, guest.Libraries
	request.ImageID, request.Image = img.ID, func() (io.ReadCloser, error) { return img.Tar(), nil }
	request.Cache, request.Host, request.Notify = site.Store.Cache, site.Host, site.Notify
	if e.boot, err = kernel.Prepare(ctx, request); err != nil {
		return err
	}
	e.image = img.Derived("root.erofs")
	if _, err := os.Stat(e.image); err != nil {
		site.Notify("making a disk of the image, once")
		files := img.Tar()
		defer files.Close()
		if err := disk.Image(e.image, files); err != nil {
			return msg.WithHint(fmt.Errorf("making a disk of the image: %w", err), "check that "+site.Store.Cache+" is on a disk with room")
		}
	}
	if e.disk, err = e.openDisk(); err != nil {
		return err
	}
	e.held = append(e.held, e.disk)
	return os.MkdirAll(e.diskRecords, 0o700)
}

// KernelRequest names the modules that a machine needs.
func KernelRequest(hypervisor Hypervisor, nested bool) kernel.Request {
	r := kernel.Request{
		Modules: slices.Concat(hypervisor.Modules(), []string{"erofs", "ext4", "overlay", "fuse"}),
		// Without these there are proxy variables in place of capture, and no ports are published by themselves.
		Optional: []string{"nf_tables", "nft_tproxy", "tcp_diag"},
	}
	if nested {
		r.Optional = append(r.Optional, "kvm_intel", "kvm_amd")
	}
	return r
}

// openDisk locks the sandbox's disk for this image. A run that finds it taken, by a machine or by a snapshot, gets one that is gone afterwards.
func (e *enclosure) openDisk() (*os.File, error) {
	box := e.site.Box
	path := filepath.Join(box.Dir, "disk-"+digest(e.imageID))
	file, err := e.blank(path)
	if err != nil {
		return nil, err
	}
	lock := func() bool { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }
	for began := time.Now(); e.site.Lasting && !lock() && time.Since(began) < diskPatience; {
		time.Sleep(10 * time.Millisecond)
	}
	if lock() {
		if _, err := os.Stat(filepath.Join(box.Snapshot(), manifestFile)); e.site.Lasting || errors.Is(err, fs.ErrNotExist) {
			e.diskRecords = filepath.Join(box.Dir, "synced-"+digest(e.imageID))
			return file, nil
		}
	}
	file.Close()
	if e.site.Lasting {
		return nil, msg.WithHint(fmt.Errorf("the disk of the sandbox %s %w", box.ID, store.ErrInUse), "let that end first, or use another sandbox with -s NAME")
	}
	e.site.Notify("the sandbox's disk is in use, so this run starts from the bare image, and keeps only its home and the project")
	path = filepath.Join(box.Dir, "disk-"+rand.Text())
	defer os.Remove(path)
	e.diskRecords = path + "-synced"
	e.held = append(e.held, temporaryDir(e.diskRecords))
	return e.blank(path)
}

// A temporaryDir is removed by Close.
type temporaryDir string

func (d temporaryDir) Close() error { return os.RemoveAll(string(d)) }

func (e *enclosure) blank(path string) (*os.File, error) {
	asked := e.site.Spec.Machine.Disk
	info, err := os.Stat(path)
	if err != nil {
		if err := disk.Blank(path, cmp.Or(asked, usualDisk)); err != nil {
			return nil, msg.WithHint(fmt.Errorf("making the sandbox's disk: %w", err), "check that "+e.site.Box.Dir+" is on a disk with room")
		}
	} else if asked != 0 && info.Size()/disk.MinSize != asked/disk.MinSize {
		e.site.Notify("the sandbox's disk stays at " + size(info.Size()) + " until paddock destroy")
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}
