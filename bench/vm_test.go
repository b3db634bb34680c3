package bench

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/wall/vm"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/kernel"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/machine"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/qemu"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// bareBoot returns what times the same QEMU, devices, kernel and modules, up to a process 1 that has loaded those.
func (r *rig) bareBoot(memory int64) func() float64 {
	dir, h := r.b.TempDir(), host.Host{Environ: os.Environ()}
	hypervisor := must(qemu.Find(h))
	request := vm.KernelRequest(hypervisor, false)
	request.Source, request.Init, request.Cache, request.Host = lab.Kernel, r.Sh("command -v bare").OK(), dir, h
	boot := must(kernel.Prepare(r.b.Context(), request))
	disk := must(os.Create(filepath.Join(dir, "disk")))
	c := vm.Config{
		Shape: vm.Shape{Accelerator: vm.Emulation, CPUs: 1, Memory: memory}, Arguments: machine.Arguments,
		Kernel: must(os.Open(boot.Kernel)), Initramfs: must(os.Open(boot.Initramfs)), Image: disk, Disk: disk, Notify: func(string) {},
	}
	return func() float64 {
		console, theirs, err := host.SocketPair()
		if err != nil {
			r.b.Fatal(err)
		}
		defer console.Close()
		c.Console = theirs
		began := time.Now()
		defer must(hypervisor.Launch(c)).Kill()
		theirs.Close()
		_ = console.SetDeadline(began.Add(lab.Timeout))
		for lines := bufio.NewScanner(console); lines.Scan(); {
			if strings.TrimSpace(lines.Text()) == "ready" {
				return time.Since(began).Seconds()
			}
		}
		r.b.Fatal("the bare machine did not boot")
		return 0
	}
}

func boot(r *rig) []row {
	const rounds, memory = 7, "--memory=2GiB"
	r.UseVM(lab.Busybox)
	bare := r.bareBoot(2 << 30)
	run := append([]string{"paddock", "run", memory}, r.paddock()[2:]...)
	// The file's time tells when the command ran.
	first := func(sandbox []string) float64 {
		os.Remove(r.Path("ran"))
		began := time.Now()
		r.command(sandbox, "touch", "ran").Run().OK()
		return must(os.Stat(r.Path("ran"))).ModTime().Sub(began).Seconds()
	}
	cold := r.compare(rounds, sandboxes{paddock: run}, func(sandbox []string) float64 {
		if sandbox == nil {
			return bare()
		}
		return first(sandbox)
	})

	r.Paddock("up", "lasting", memory).OK()
	woken := r.compare(rounds, sandboxes{baseline: run, paddock: []string{"paddock", "exec", "-s", "lasting", "--"}}, func(sandbox []string) float64 {
		r.Paddock("snapshot", "lasting").OK()
		return first(sandbox)
	})
	return []row{
		{"Boot to the first command, against bare QEMU", "%.2f s", cold, cold.paddock / cold.baseline, "%.2f times its time", atMost(1.5)},
		{"Resume to the first command, against a boot", "%.2f s", woken, woken.baseline / woken.paddock, "%.1f times as quick", atLeast(2)},
	}
}
