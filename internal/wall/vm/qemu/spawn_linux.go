package qemu

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/confine"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall/vm"
)

const (
	installHint = "install QEMU: on Debian and Ubuntu, sudo apt install qemu-system"
	kvmDevice   = "/dev/kvm"
	namespaces  = unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
)

func (q *hypervisor) Hardware() (vm.Accelerator, error) {
	device, err := os.OpenFile(kvmDevice, os.O_RDWR, 0)
	if os.IsPermission(err) {
		return "kvm", msg.WithHint(err, "join the group that owns it: sudo usermod -aG kvm $USER")
	}
	if err != nil {
		return "kvm", msg.WithHint(err, "turn virtualisation on in the firmware, or in the machine that holds this one")
	}
	return "kvm", device.Close()
}

// sandboxArgs returns the arguments that turn on QEMU's own seccomp filter.
func sandboxArgs() []string {
	return []string{"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"}
}

// spawn confines the calling thread permanently, and starts QEMU from it.
func (q *hypervisor) spawn(cmd *commandLine, config vm.Config) (*os.Process, error) {
	// QEMU's libraries and firmware are either in the system's directories or next to the program.
	read := []string{"/usr", "/lib", "/lib64", "/nix/store", "/home/linuxbrew", "/etc/ld.so.cache", "/dev/urandom", "/sys/devices/system/cpu", q.path}
	for _, dir := range []string{"lib", "lib64", "share/qemu"} {
		read = append(read, filepath.Join(q.path, "../..", dir))
	}
	write := []string{os.DevNull}
	if config.Accelerator != vm.Emulation {
		write = append(write, kvmDevice)
	}
	if err := confine.Hypervisor(append(read, fdPaths(cmd.read)...), append(write, fdPaths(cmd.write)...)); err != nil {
		return nil, err
	}
	if confine.LandlockABI() == 0 {
		config.Notify("warning: this kernel has no Landlock, so a program that broke out of the machine into QEMU could reach your files")
	}
	// No user id is mapped, so QEMU has no capabilities even in its own namespaces.
	attr := cmd.procAttr()
	attr.Sys = &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true, Pdeathsig: unix.SIGKILL}
	process, err := os.StartProcess(q.path, cmd.args, attr)
	if err == nil {
		return process, nil
	}
	// Try again without namespaces. The seccomp filter still keeps QEMU off the network.
	attr.Sys.Cloneflags = 0
	if process, err = os.StartProcess(q.path, cmd.args, attr); err == nil {
		config.Notify("warning: this kernel refuses new namespaces, so QEMU runs without its own")
	}
	return process, err
}

// fdPaths returns the path of each file under /proc/self/fd.
func fdPaths(files []*os.File) (paths []string) {
	for _, file := range files {
		paths = append(paths, fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	}
	return paths
}
