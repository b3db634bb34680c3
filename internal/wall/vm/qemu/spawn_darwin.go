package qemu

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall/vm"
)

const installHint = "install QEMU: brew install qemu"

func (q *hypervisor) Hardware() (vm.Accelerator, error) {
	if supported, _ := unix.SysctlUint32("kern.hv_support"); supported == 0 {
		return "hvf", msg.WithHint(errors.New("this Mac has no Hypervisor framework"), "use the docker wall")
	}
	return "hvf", nil
}

// sandboxArgs returns nothing, because QEMU's own sandbox exists only on Linux.
func sandboxArgs() []string { return nil }

// spawn starts QEMU. macOS cannot kill QEMU when this process dies, but the machine turns itself off when its ports
// close.
func (q *hypervisor) spawn(cmd *commandLine, _ vm.Config) (*os.Process, error) {
	attr := cmd.procAttr()
	attr.Sys = &syscall.SysProcAttr{Setsid: true}
	return os.StartProcess(q.path, cmd.args, attr)
}
