package vm

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/fuse"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/machine"
)

// A session is one launch of the hypervisor, together with the servers and sockets that belong to it.
type session struct {
	shape   Shape
	machine Machine
	console *console
	control *machine.Control
	files   *fuse.Server
	// mounts are the sandbox's mounts, with the sources as the guest sees them.
	mounts []layout.Mount
	// ports holds the host's end of each serial port, by port number. Index 0 is the console.
	ports [1 + machine.ControlPort]net.Conn
}

// stop kills the machine and closes the file server. After that the guest cannot touch the host's files.
func (s *session) stop() {
	if s.machine != nil {
		s.machine.Kill()
	}
	if s.files != nil {
		s.files.Close()
	}
	for _, port := range s.ports[1:] {
		if port != nil {
			port.Close()
		}
	}
}

// start restores or boots the machine, and connects the link. When it returns, the guest is waiting for its Setup.
func (e *enclosure) start(ctx context.Context, saved bool) (err error) {
	hardware, unusable := e.hypervisor.Hardware()
	accelCache := acceleratorCacheFor(e.opts.Store.Cache, e.hypervisor.ID(), e.boot.Release)
	attempts, err := bootAttempts(e.opts.Host.Getenv(acceleratorVariable), hardware, accelCache.read(), unusable)
	if err != nil {
		return err
	}
	if saved {
		// Check the shares first. If one is missing for the moment, the start fails and the snapshot is kept.
		if err := e.newFileServer(nil); err != nil {
			return err
		}
		err := e.restore(ctx, attempts)
		e.restored = err == nil
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			e.opts.Notify("the snapshot cannot be used: " + msg.Escape(err.Error()) + "\n  the sandbox boots anew, without its processes; its disk is kept")
		}
	}
	if e.opts.Supervised {
		if err := e.removeSnapshot(); err != nil {
			return err
		}
	}
	if e.restored {
		err = e.machine.Resume()
	} else {
		err = e.coldBoot(ctx, attempts, accelCache)
	}
	if err == nil {
		stop := context.AfterFunc(ctx, e.machine.Kill)
		defer stop()
		e.stream, err = e.control.Link(e.ports[machine.LinkPort], bootTimeout)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil && e.console != nil {
		e.opts.Notify(e.console.tail())
		return msg.WithHint(fmt.Errorf("the machine did not start: %w", err), cmp.Or(msg.Hint(err), "see its console above; --kernel names another kernel"))
	}
	return err
}

// coldBoot makes the attempts in order until one boots. If none does, it returns the last error.
func (e *enclosure) coldBoot(ctx context.Context, attempts []bootAttempt, accelCache acceleratorCache) (err error) {
	for _, attempt := range attempts {
		if err = e.launch(ctx, e.requestedShape.withAccelerator(attempt.accelerator), nil, nil); err == nil {
			stop := context.AfterFunc(ctx, e.machine.Kill)
			err = e.control.AwaitBoot(attempt.timeout)
			stop()
		}
		if err != nil {
			continue
		}
		if attempt.remember {
			accelCache.write(attempt.accelerator)
		}
		e.balloon = e.shape.Memory
		if attempt.warning != "" {
			e.opts.Notify(attempt.warning)
		}
		return nil
	}
	return err
}

// launch stops any earlier session, and starts the hypervisor. To restore a snapshot, pass the saved state of the
// machine and of its file server. To boot, pass nil for both.
func (e *enclosure) launch(ctx context.Context, shape Shape, saved io.Reader, fileServerState []byte) (err error) {
	e.stop()
	e.session = session{shape: shape}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := e.newFileServer(fileServerState); err != nil {
		return err
	}
	var files []*os.File
	defer func() { protocol.CloseFiles(files) }()
	for i := range e.ports {
		ours, theirs, err := host.SocketPair()
		if err != nil {
			return err
		}
		e.ports[i] = ours
		files = append(files, theirs)
	}
	e.console = captureConsole(e.ports[0])
	e.control = machine.NewControl(e.ports[machine.ControlPort])
	config := Config{Shape: shape, Arguments: machine.Arguments, Disk: e.disk, Console: files[0], Ports: files[1:], Saved: saved, Notify: e.opts.Notify}
	for path, file := range map[string]**os.File{e.boot.Kernel: &config.Kernel, e.boot.Initramfs: &config.Initramfs, e.image: &config.Image} {
		if *file, err = os.Open(path); err != nil {
			return err
		}
		files = append(files, *file)
	}
	if e.machine, err = e.hypervisor.Launch(config); err != nil {
		return err
	}
	go e.files.Serve(e.ports[machine.FilesPort]) //nolint:errcheck // A guest that breaks the protocol only loses its files.
	return nil
}

// newFileServer creates the file server, and loads its saved state if there is one. The guest's own binary and
// libraries are not served, because they are in the initramfs.
func (e *enclosure) newFileServer(saved []byte) (err error) {
	var guestMounts, shared []layout.Mount
	for _, mount := range e.setup.Mounts {
		switch mount.Target {
		case layout.Self:
			mount.Source = machine.Self
		case binary.LibraryDir:
			mount.Source = binary.LibraryDir
		default:
			shared = append(shared, mount)
			continue
		}
		guestMounts = append(guestMounts, mount)
	}
	e.files = fuse.New(fuse.Options{Notify: e.opts.Notify})
	if e.mounts, err = e.files.Share(shared); err != nil {
		return err
	}
	e.mounts = append(e.mounts, guestMounts...)
	if saved != nil {
		return e.files.Load(saved)
	}
	return nil
}
