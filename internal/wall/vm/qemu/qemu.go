// Package qemu is the hypervisor of the vm wall. QEMU gets its disks and sockets as descriptors,
// and is driven over QMP, whose answers count as the guest's.
package qemu

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/vm"
)

// A board is what differs between processors. The guest's is the host's.
type board struct {
	program, machine, console string
	// emulated is the processor under emulation, and unnested what hides its support for virtual machines.
	emulated, unnested string
	// nested is added to machine to show that support.
	nested string
}

func hostBoard() board {
	if runtime.GOARCH == "arm64" {
		return board{
			program: "qemu-system-aarch64", machine: "virt,gic-version=max", console: "ttyAMA0",
			emulated: "max,pauth-impdef=on", nested: ",virtualization=on",
		}
	}
	// microvm boots no quicker, and has no timer by which an emulated kernel can measure its clock.
	return board{
		program: "qemu-system-x86_64", machine: "q35,sata=off,smbus=off,smm=off,vmport=off", console: "ttyS0",
		emulated: "max,la57=off", unnested: ",vmx=off,svm=off",
	}
}

type hypervisor struct {
	board
	// path is the program's real one.
	path, id string
	// system is the host's, as in runtime.GOOS.
	system string
}

// Find returns the QEMU on the user's PATH.
func Find(h host.Host) (vm.Hypervisor, error) {
	q := &hypervisor{board: hostBoard(), system: runtime.GOOS}
	path, err := h.LookPath(q.program)
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("%w: %s is not on PATH", wall.ErrUnavailable, q.program), installHint)
	}
	if q.path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	info, err := os.Stat(q.path)
	if err != nil {
		return nil, err
	}
	q.id = host.Stamp(q.path, info)
	return q, nil
}

func (q *hypervisor) ID() string { return q.id }

func (q *hypervisor) Modules() []string {
	return []string{"virtio_pci", "virtio_blk", "virtio_console", "virtio_balloon"}
}

// An invocation is QEMU's arguments, with the descriptors that they name.
type invocation struct {
	args []string
	// files start at descriptor 3. QEMU opens those in read and write anew.
	files, read, write []*os.File
	stderr             *os.File
	// highest is the last of this process's own descriptors.
	highest int
}

func (in *invocation) add(args ...string) { in.args = append(in.args, args...) }

func (in *invocation) fd(file *os.File) string {
	in.files = append(in.files, file)
	return strconv.Itoa(2 + len(in.files))
}

// path names a file in a way that needs no quoting, and works for one that has no name left.
func (in *invocation) path(file *os.File, use *[]*os.File) string {
	*use = append(*use, file)
	return "/dev/fd/" + in.fd(file)
}

func (in *invocation) socket(id string, file *os.File) {
	in.add("-chardev", "socket,id="+id+",fd="+in.fd(file))
}

// bootFile names the kernel or the initramfs. QEMU opens each several times, and expects to read from its start.
// On macOS, all who open /dev/fd/N share one offset. The disks do not mind, as QEMU gives the offset with each request.
func (q *hypervisor) bootFile(in *invocation, file *os.File) string {
	if q.system == "darwin" {
		return file.Name()
	}
	return in.path(file, &in.read)
}

func (q *hypervisor) invoke(c vm.Config, monitor *os.File) *invocation {
	machine, cpu, accelerator := q.machine, "host", string(c.Accelerator)
	if c.Accelerator == vm.Emulation {
		cpu, accelerator = q.emulated, accelerator+",tb-size=256"
	}
	if c.Nested {
		machine += q.nested
	} else {
		cpu += q.unnested
	}
	if q.system == "linux" {
		// Pages that are merged with another machine's would tell each of the other's memory.
		// macOS merges none, and cannot keep pages out of a core file: QEMU 9.1 and later refuse to be asked there.
		machine += ",mem-merge=off,dump-guest-core=off"
	}
	in := &invocation{stderr: c.Console}
	in.add(q.path, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
		"-machine", machine, "-accel", accelerator, "-cpu", cpu,
		"-smp", strconv.Itoa(c.CPUs), "-m", strconv.FormatInt(c.Memory>>20, 10))
	in.add(ownSandbox()...)
	in.add("-kernel", q.bootFile(in, c.Kernel), "-initrd", q.bootFile(in, c.Initramfs), "-append", "console="+q.console+" "+c.Arguments)
	in.socket("monitor", monitor)
	in.socket("console", c.Console)
	in.add("-mon", "chardev=monitor,mode=control", "-serial", "chardev:console")

	const drive = "if=none,format=raw,file.locking=off,file="
	in.add("-drive", drive+in.path(c.Image, &in.read)+",id=image,readonly=on", "-device", "virtio-blk-pci,drive=image")
	in.add("-drive", drive+in.path(c.Disk, &in.write)+",id=disk,discard=unmap,werror=report", "-device", "virtio-blk-pci,drive=disk")
	in.add("-device", "virtio-balloon-pci,deflate-on-oom=on,free-page-reporting=on")
	in.add("-device", "virtio-serial-pci,max_ports="+strconv.Itoa(len(c.Ports)+1))
	for i, port := range c.Ports {
		number := strconv.Itoa(i + 1)
		in.socket("port"+number, port)
		in.add("-device", "virtserialport,chardev=port"+number+",nr="+number)
	}
	if c.Saved != nil {
		in.add("-S", "-incoming", "defer")
	}
	return in
}

func (q *hypervisor) Launch(c vm.Config) (vm.Machine, error) {
	ours, theirs, err := host.SocketPair()
	if err != nil {
		return nil, err
	}
	m := &machine{monitor: newMonitor(ours), done: make(chan struct{})}
	err = m.start(q, q.invoke(c, theirs), c)
	theirs.Close()
	if err != nil {
		ours.Close()
		return nil, msg.WithHint(fmt.Errorf("starting %s: %w", q.path, err), "check that it runs outside paddock")
	}
	if err = m.greet(); err == nil && c.Saved != nil {
		err = m.restore(c.Saved)
	}
	if err != nil {
		m.Kill()
		return nil, err
	}
	return m, nil
}
