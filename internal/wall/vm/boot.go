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

// A run is one launch of the hypervisor, with all that serves it.
type run struct {
	shape   Shape
	machine Machine
	console *console
	control *machine.Control
	files   *fuse.Server
	// mounts are the plan's, in the guest's terms.
	mounts []layout.Mount
	// ports are by their numbers, after the console.
	ports [1 + machine.ControlPort]net.Conn
}

// end is the last that the guest touches of the host's files, too.
func (r *run) end() {
	if r.machine != nil {
		r.machine.Kill()
	}
	if r.files != nil {
		r.files.Close()
	}
	for _, port := range r.ports[1:] {
		if port != nil {
			port.Close()
		}
	}
}

// start ends with a guest that awaits its Setup.
func (e *enclosure) start(ctx context.Context, saved bool) (err error) {
	hardware, unusable := e.hypervisor.Hardware()
	verdict := verdictOn(e.site.Store.Cache, e.hypervisor.ID(), e.boot.Release)
	tries, err := attempts(e.site.Host.Getenv(acceleratorVariable), hardware, verdict.read(), unusable)
	if err != nil {
		return err
	}
	if saved {
		// A share that is missing for now is no reason to give the snapshot up.
		if err := e.share(nil); err != nil {
			return err
		}
		err := e.restore(ctx, tries)
		if e.woken = err == nil; ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			e.site.Notify("the snapshot cannot be used: " + msg.Escape(err.Error()) + "\n  the sandbox boots anew, without its processes; its disk is kept")
		}
	}
	if e.site.Lasting {
		if err := e.forget(); err != nil {
			return err
		}
	}
	if e.woken {
		err = e.machine.Resume()
	} else {
		err = e.coldBoot(ctx, tries, verdict)
	}
	if err == nil {
		defer context.AfterFunc(ctx, e.machine.Kill)()
		e.stream, err = e.control.Link(e.ports[machine.LinkPort], bootPatience)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil && e.console != nil {
		e.site.Notify(e.console.tail())
		return msg.WithHint(fmt.Errorf("the machine did not start: %w", err), cmp.Or(msg.Hint(err), "see its console above; --kernel names another kernel"))
	}
	return err
}

func (e *enclosure) coldBoot(ctx context.Context, tries []attempt, verdict verdict) (err error) {
	for _, try := range tries {
		if err = e.launch(ctx, e.asked.with(try.accelerator), nil, nil); err == nil {
			stop := context.AfterFunc(ctx, e.machine.Kill)
			err = e.control.AwaitBoot(try.patience)
			stop()
		}
		if err != nil {
			continue
		}
		if try.remember {
			verdict.write(try.accelerator)
		}
		if e.balloon = e.shape.Memory; try.warning != "" {
			e.site.Notify(try.warning)
		}
		return nil
	}
	return err
}

// launch starts the hypervisor in place of any earlier one. saved and served are the state of the machine and of its file server.
func (e *enclosure) launch(ctx context.Context, shape Shape, saved io.Reader, served []byte) (err error) {
	e.end()
	if e.run = (run{shape: shape}); ctx.Err() != nil {
		return ctx.Err()
	}
	if err := e.share(served); err != nil {
		return err
	}
	var files []*os.File
	defer func() { protocol.CloseFiles(files) }()
	for i := range e.ports {
		ours, theirs, err := host.SocketPair()
		if err != nil {
			return err
		}
		e.ports[i], files = ours, append(files, theirs)
	}
	e.console, e.control = watch(e.ports[0]), machine.NewControl(e.ports[machine.ControlPort])
	c := Config{Shape: shape, Arguments: machine.Arguments, Disk: e.disk, Console: files[0], Ports: files[1:], Saved: saved, Notify: e.site.Notify}
	for path, file := range map[string]**os.File{e.boot.Kernel: &c.Kernel, e.boot.Initramfs: &c.Initramfs, e.image: &c.Image} {
		if *file, err = os.Open(path); err != nil {
			return err
		}
		files = append(files, *file)
	}
	if e.machine, err = e.hypervisor.Launch(c); err != nil {
		return err
	}
	go e.files.Serve(e.ports[machine.FilesPort]) //nolint:errcheck // a guest that breaks the protocol loses its files
	return nil
}

// share makes the file server. The guest's own program is in its memory already.
func (e *enclosure) share(saved []byte) (err error) {
	var own, shared []layout.Mount
	for _, m := range e.setup.Mounts {
		switch m.Target {
		case layout.Self:
			m.Source = machine.Self
		case binary.LibraryDir:
			m.Source = binary.LibraryDir
		default:
			shared = append(shared, m)
			continue
		}
		own = append(own, m)
	}
	e.files = fuse.New(fuse.Options{Notify: e.site.Notify})
	if e.mounts, err = e.files.Share(shared); err != nil {
		return err
	}
	if e.mounts = append(e.mounts, own...); saved != nil {
		return e.files.Load(saved)
	}
	return nil
}
