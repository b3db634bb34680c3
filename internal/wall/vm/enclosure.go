package vm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/kernel"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/machine"
)

const (
	// haltPatience is how long a machine has to write out its disk. One that is cut off loses what a power cut would.
	haltPatience = 10 * time.Second
	tickPatience = 2 * time.Second
	// The clock is set so often, for a host that sleeps, and a balloon is adjusted so often.
	clockInterval, balloonInterval = 20 * time.Second, time.Second
)

type enclosure struct {
	site       wall.Site
	hypervisor Hypervisor
	setup      protocol.Setup
	// asked lacks what depends on the accelerator.
	asked Shape
	boot  kernel.Boot
	// image is the path of the image's disk, and env its variables.
	image, imageID string
	env            []string
	disk           *os.File
	diskRecords    string
	// held is closed when the machine is gone.
	held []io.Closer

	run
	stream             io.ReadWriteCloser
	woken, halted      bool
	explain, destroyed sync.Once

	// mu has those who steer the machine take turns.
	mu      sync.Mutex
	paused  bool
	balloon int64
}

func (e *enclosure) Link() protocol.Conn { return protocol.Conn{Stream: e.stream} }

// Adapt is part of wall.Adapter.
func (e *enclosure) Adapt(setup protocol.Setup) (protocol.Setup, error) {
	setup.Mounts, setup.Powers = e.mounts, protocol.Full
	setup.Root = &layout.Root{Dir: machine.Image, Layer: machine.Disk, Env: e.env}
	return setup, nil
}

// Copies is part of wall.Machine.
func (*enclosure) Copies() string { return machine.Copies }

// DiskRecords is part of wall.Machine.
func (e *enclosure) DiskRecords() string { return e.diskRecords }

// Halted is part of wall.Machine.
func (e *enclosure) Halted() bool { return e.halted }

// Sync is part of wall.Machine.
func (e *enclosure) Sync(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, haltPatience)
	defer cancel()
	_ = e.files.Sync(ctx) // only the guest's own view is at stake
}

// Freeze is part of wall.Machine.
func (e *enclosure) Freeze(frozen bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.paused == frozen {
		return nil
	}
	if e.paused = frozen; frozen {
		return e.machine.Pause()
	}
	err := e.machine.Resume()
	if err == nil {
		_, _ = e.control.Tick(tickPatience) // or the next one sets the clock
	}
	return err
}

// tend keeps the clock right and the balloon in size.
func (e *enclosure) tend() {
	ceiling, interval := e.shape.Memory, clockInterval
	baseline := min(cmp.Or(e.site.Spec.Machine.Baseline, ceiling), ceiling)
	if baseline < ceiling {
		interval = balloonInterval
	}
	for {
		select {
		case <-e.machine.Done():
			return
		case <-time.After(interval):
		}
		e.mu.Lock()
		if !e.paused {
			// A machine that is too busy to answer may be short of memory, so its silence counts as that.
			memory, _ := e.control.Tick(tickPatience)
			if next := balloonFor(e.balloon, memory.Available, baseline, ceiling); next != e.balloon && e.machine.Balloon(next) == nil {
				e.balloon = next
			}
		}
		e.mu.Unlock()
	}
}

func (e *enclosure) Explain(err error) error {
	if !errors.Is(err, protocol.ErrLost) {
		return err
	}
	e.explain.Do(func() { e.site.Notify(e.console.tail()) })
	return msg.WithHint(err, "the machine has ended; if nobody turned it off, give it more with --memory")
}

// Destroy always waits, as the next machine needs the disk.
func (e *enclosure) Destroy(bool) error {
	e.destroyed.Do(func() {
		e.files.Close()
		e.mu.Lock()
		defer e.mu.Unlock()
		if !e.paused {
			e.halted = e.control.Halt(haltPatience) == nil
		}
		e.release()
	})
	return nil
}

func (e *enclosure) release() {
	e.end()
	for _, held := range slices.Backward(e.held) {
		held.Close()
	}
}
