package vm

import (
	"io"
	"os"
)

// A Hypervisor runs virtual machines.
type Hypervisor interface {
	// ID returns a string that changes whenever a saved machine might no longer be restorable.
	ID() string
	// Hardware returns the name of this platform's hardware accelerator. It also returns an error if the user cannot
	// even try that accelerator.
	Hardware() (Accelerator, error)
	// Modules returns the kernel modules that drive the hypervisor's devices.
	Modules() []string
	// Launch starts a machine, which does not outlive this process. The caller still has to close the files in the
	// Config.
	Launch(Config) (Machine, error)
}

// An Accelerator is a way to execute a machine's instructions, such as "kvm".
type Accelerator string

// Emulation works on every host, but is slow.
const Emulation Accelerator = "tcg"

// A Shape is a machine's CPUs and memory. A snapshot can be restored only with the same Shape, which its manifest
// stores.
type Shape struct {
	Accelerator Accelerator `json:"accelerator"`
	CPUs        int         `json:"cpus"`
	Memory      int64       `json:"memory"`
	// Nested exposes the processor's virtualization support to the guest.
	Nested bool `json:"nested,omitempty"`
}

// A Config describes a machine. The machine has no devices except a memory balloon and those named here.
type Config struct {
	Shape
	// Kernel and Initramfs must have been opened by absolute paths that are still valid.
	Kernel, Initramfs *os.File
	// Arguments is the kernel's command line.
	Arguments string
	// Image is the first disk, which is read-only. Disk is the second, which is writable.
	Image, Disk *os.File
	// Console is a socket that receives the messages of the kernel and of the hypervisor.
	Console *os.File
	// Ports are sockets that become virtio-serial ports, numbered from 1.
	Ports []*os.File
	// Saved, if it is set, is the state that Save wrote. The machine is restored from it, and left paused.
	Saved io.Reader
	// Notify shows a message to the user. The message must already be escaped.
	Notify func(string)
}

// A Machine is a virtual machine that a Hypervisor has launched.
type Machine interface {
	Pause() error
	Resume() error
	// Save writes the state of a paused machine. The machine can be resumed afterwards.
	Save(io.Writer) error
	// Balloon asks the guest to use at most size bytes of memory.
	Balloon(size int64) error
	// Kill stops the machine, and returns when it has exited.
	Kill()
	// Done returns a channel that is closed when the machine has exited, for any reason.
	Done() <-chan struct{}
}
