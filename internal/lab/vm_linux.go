package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// UseVM has the user's sandboxes be emulated machines on an image. Their kernel and its disk are made once in a run.
func (l *Lab) UseVM(image Image) {
	l.t.Helper()
	Need(l.t, "qemu-system-"+map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH])
	if _, err := os.Stat(Kernel); err != nil {
		Skip(l.t, err.Error()+"; .ci/install fetches it")
	}
	l.ShareImage(image)
	home := imageHome(image)
	env := []string{"PADDOCK_WALL=vm", "PADDOCK_VM_ACCEL=tcg", "PADDOCK_KERNEL=" + Kernel, "PADDOCK_IMAGE=" + image.Path(l.t)}
	once, _ := world.unpacked.LoadOrStore(home, sync.OnceValue(func() error {
		boot := exec.Command(binDir+"/paddock", "run", "--", "true")
		boot.Dir, boot.Env = filepath.Join(home+"-user", "project"), append(env, "HOME="+home+"-user", "PADDOCK_HOME="+home, "PATH="+os.Getenv("PATH"))
		if err := os.MkdirAll(boot.Dir, 0o700); err != nil {
			return err
		}
		if out, err := boot.CombinedOutput(); err != nil {
			return fmt.Errorf("the first boot: %w: %s", err, out)
		}
		return nil
	}))
	l.check(once.(func() error)())
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		l.Setenv(name, value)
	}
	kernels := l.Mkdir(filepath.Join(l.cacheDir(), "kernels"))
	l.mountAsOwn(filepath.Join(home, "cache", "kernels"), kernels, 0)
}
