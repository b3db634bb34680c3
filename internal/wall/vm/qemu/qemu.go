// Package qemu is the hypervisor of the vm wall. Start at [Find].
//
// QEMU gets its disks and sockets as open descriptors, and is controlled over QMP, its JSON protocol. A guest could
// have taken QEMU over, so QMP's answers are trusted no more than the guest's.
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

// A board holds the QEMU settings that depend on the architecture. The guest always has the host's architecture.
type board struct {
	program, machine, console string
	// emulatedCPU is the CPU model under emulation. noNestingFlags is added to the CPU model to hide its
	// virtualization support.
	emulatedCPU, noNestingFlags string
	// nestingFlags is added to machine to expose that support.
	nestingFlags string
}

func hostBoard() board {
	if runtime.GOARCH == "arm64" {
		return board{
			program: "qemu-system-aarch64", machine: "virt,gic-version=max", console: "ttyAMA0",
			emulatedCPU: "max,pauth-impdef=on", nestingFlags: ",virtualization=on",
		}
	}
	// The microvm machine type boots no faster than q35, and has no timer against which an emulated kernel can
	// calibrate its clock.
	return board{
		program: "qemu-system-x86_64", machine: "q35,sata=off,smbus=off,smm=off,vmport=off", console: "ttyS0",
		emulatedCPU: "max,la57=off", noNestingFlags: ",vmx=off,svm=off",
	}
}

// A hypervisor is an installed QEMU.
type hypervisor struct {
	board
	// path is the program's path with symlinks resolved, and id changes when the program does.
	path, id string
	// goos is the host's operating system. It is a field so that tests can set it.
	goos string
}

// Find returns the QEMU on the user's PATH.
func Find(h host.Host) (vm.Hypervisor, error) {
	q := &hypervisor{board: hostBoard(), goos: runtime.GOOS}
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

// A commandLine holds QEMU's arguments, and the files that they refer to by descriptor.
type commandLine struct {
	args []string
	// files are passed from descriptor 3 on. read and write list those that QEMU reopens by path, and needs permission
	// for.
	files, read, write []*os.File
	stderr             *os.File
	// highestFD is the highest descriptor that is open in this process.
	highestFD int
}

func (cmd *commandLine) add(args ...string) { cmd.args = append(cmd.args, args...) }

// passFile passes a file to QEMU, and returns its descriptor number there.
func (cmd *commandLine) passFile(file *os.File) string {
	cmd.files = append(cmd.files, file)
	return strconv.Itoa(2 + len(cmd.files))
}

// passPath passes a file to QEMU, adds it to the list use, and returns a path for it under /dev/fd. Such a path needs
// no quoting, and works even if the file has been unlinked.
func (cmd *commandLine) passPath(file *os.File, use *[]*os.File) string {
	*use = append(*use, file)
	return "/dev/fd/" + cmd.passFile(file)
}

// addSocket adds a character device with the given id that is connected to a socket.
func (cmd *commandLine) addSocket(id string, file *os.File) {
	cmd.add("-chardev", "socket,id="+id+",fd="+cmd.passFile(file))
}

// bootFile returns the path for the kernel or the initramfs. QEMU opens each of them several times, and expects to
// read from the start. On macOS every open of /dev/fd/N shares one offset, so the real path is used there. The disks
// are not affected, because QEMU gives an offset with each request.
func (q *hypervisor) bootFile(cmd *commandLine, file *os.File) string {
	if q.goos == "darwin" {
		return file.Name()
	}
	return cmd.passPath(file, &cmd.read)
}

// buildCommandLine returns the command line for a machine whose QMP socket is monitor.
func (q *hypervisor) buildCommandLine(config vm.Config, monitor *os.File) *commandLine {
	machine, cpu, accelerator := q.machine, "host", string(config.Accelerator)
	if config.Accelerator == vm.Emulation {
		cpu, accelerator = q.emulatedCPU, accelerator+",tb-size=256"
	}
	if config.Nested {
		machine += q.nestingFlags
	} else {
		cpu += q.noNestingFlags
	}
	if q.goos == "linux" {
		// Pages that are merged with another machine's would reveal each machine's memory to the other. macOS merges
		// no pages and cannot exclude pages from a core file, and QEMU 9.1 and later reject these options there.
		machine += ",mem-merge=off,dump-guest-core=off"
	}
	cmd := &commandLine{stderr: config.Console}
	cmd.add(q.path, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
		"-machine", machine, "-accel", accelerator, "-cpu", cpu,
		"-smp", strconv.Itoa(config.CPUs), "-m", strconv.FormatInt(config.Memory>>20, 10))
	cmd.add(sandboxArgs()...)
	cmd.add("-kernel", q.bootFile(cmd, config.Kernel), "-initrd", q.bootFile(cmd, config.Initramfs), "-append", "console="+q.console+" "+config.Arguments)
	cmd.addSocket("monitor", monitor)
	cmd.addSocket("console", config.Console)
	cmd.add("-mon", "chardev=monitor,mode=control", "-serial", "chardev:console")

	const drive = "if=none,format=raw,file.locking=off,file="
	cmd.add("-drive", drive+cmd.passPath(config.Image, &cmd.read)+",id=image,readonly=on", "-device", "virtio-blk-pci,drive=image")
	cmd.add("-drive", drive+cmd.passPath(config.Disk, &cmd.write)+",id=disk,discard=unmap,werror=report", "-device", "virtio-blk-pci,drive=disk")
	cmd.add("-device", "virtio-balloon-pci,deflate-on-oom=on,free-page-reporting=on")
	cmd.add("-device", "virtio-serial-pci,max_ports="+strconv.Itoa(len(config.Ports)+1))
	for i, port := range config.Ports {
		number := strconv.Itoa(i + 1)
		cmd.addSocket("port"+number, port)
		cmd.add("-device", "virtserialport,chardev=port"+number+",nr="+number)
	}
	if config.Saved != nil {
		cmd.add("-S", "-incoming", "defer")
	}
	return cmd
}

func (q *hypervisor) Launch(config vm.Config) (vm.Machine, error) {
	ours, theirs, err := host.SocketPair()
	if err != nil {
		return nil, err
	}
	started := &machine{monitor: newMonitor(ours), done: make(chan struct{})}
	err = started.start(q, q.buildCommandLine(config, theirs), config)
	theirs.Close()
	if err != nil {
		ours.Close()
		return nil, msg.WithHint(fmt.Errorf("starting %s: %w", q.path, err), "check that it runs outside paddock")
	}
	err = started.negotiate()
	if err == nil && config.Saved != nil {
		err = started.restore(config.Saved)
	}
	if err != nil {
		started.Kill()
		return nil, err
	}
	return started, nil
}
