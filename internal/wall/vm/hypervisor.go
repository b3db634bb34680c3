package vm

import (
	"io"
	"os"
)

// A Hypervisor runs virtual machines.
type Hypervisor interface {
	// ID changes whenever a machine that was saved might no longer be restored.
	ID() string
	// Hardware names the accelerator that this host might have. It fails if the user cannot even try it.
	Hardware() (Accelerator, error)
	// Modules names the kernel's drivers for its devices.
	Modules() []string
	// Launch starts a machine, which does not outlive this process. The files stay the caller's to close.
	Launch(Config) (Machine, error)
}

// An Accelerator is a way to run a machine's instructions.
type Accelerator string

// Emulation works everywhere, and slowly.
const Emulation Accelerator = "tcg"

// A Shape is the part of a Config that a saved machine must find unchanged.
type Shape struct {
	Accelerator Accelerator `json:"accelerator"`
	CPUs        int         `json:"cpus"`
	Memory      int64       `json:"memory"`
	// Nested shows the guest the processor's own support for virtual machines.
	Nested bool `json:"nested,omitempty"`
}

// Config describes a machine. It has no device but a balloon and those named here.
type Config struct {
	Shape
	// Kernel and Initramfs were opened by absolute paths, which still lead to them.
	Kernel, Initramfs *os.File
	// Arguments are for the kernel.
	Arguments string
	// Image is the first disk, and read-only. Disk is the second.
	Image, Disk *os.File
	// Console is a socket that gets the kernel's messages, and the hypervisor's.
	Console *os.File
	// Ports are sockets, which become virtio-serial ports from number 1 on.
	Ports []*os.File
	// Saved, if set, is what Save wrote. The machine is restored from it, and left paused.
	Saved io.Reader
	// Notify shows the user escaped lines.
	Notify func(string)
}

// A Machine is one that has been launched.
type Machine interface {
	Pause() error
	Resume() error
	// Save writes out a machine that is paused. It can be resumed afterwards.
	Save(io.Writer) error
	// Balloon asks the guest to keep to so many bytes of memory.
	Balloon(size int64) error
	// Kill returns when the machine is gone.
	Kill()
	// Done is closed then, or when it has ended by itself.
	Done() <-chan struct{}
}
