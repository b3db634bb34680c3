package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// DiskThatIgnoresCase mounts an empty NTFS disk and returns its path. Only the user's commands see it, so a test reads
// and writes it with [Lab.Sh]. It lists every name in lower case. The test is skipped where no such disk can be had.
func (l *Lab) DiskThatIgnoresCase() string {
	l.t.Helper()
	dir := l.TempDir()
	l.mountNTFS(dir, l.session.do)
	return dir
}

// homeThatIgnoresCase puts the home, and so the project, on such a disk. paddock's own files stay on an ordinary one.
func homeThatIgnoresCase(l *Lab) {
	l.t.Helper()
	l.mountNTFS(l.Home, func(f func() error) error { return f() })
	l.t.Cleanup(func() { l.check(unix.Unmount(l.Home, unix.MNT_DETACH)) })
	state := l.Home + "-paddock"
	l.check(os.Mkdir(state, 0o700))
	l.t.Cleanup(func() { os.RemoveAll(state) })
	l.check(os.Chown(state, l.UID, l.GID))
	l.Setenv("PADDOCK_HOME", state)
}

// mountNTFS mounts a new disk of the user's on dir. inNamespace calls a function in the mount namespace that is to have it.
func (l *Lab) mountNTFS(dir string, inNamespace func(func() error) error) {
	l.t.Helper()
	Need(l.t, "lowntfs-3g")
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil || os.Getuid() != 0 {
		Skip(l.t, "only root, with /dev/fuse, can mount a disk that ignores case")
	}
	device.Close()

	image := filepath.Join(l.t.TempDir(), "disk")
	format := exec.Command("sh", "-c", `truncate -s 128M "$0" && PATH=$PATH:/usr/sbin:/sbin mkntfs -qFQ "$0"`, image)
	if output, err := format.CombinedOutput(); err != nil {
		l.t.Fatalf("formatting the disk: %v\n%s", err, output)
	}
	// The server stays root. With these options the disk keeps owners and modes.
	server := exec.Command("lowntfs-3g", "-o", "no_detach,ignore_case,allow_other,permissions", image, dir)
	l.check(inNamespace(server.Start))
	l.t.Cleanup(func() {
		_ = server.Process.Kill() // it may have ended
		_ = server.Wait()
	})
	l.Eventually("the disk to be mounted", func() bool {
		var disk unix.Statfs_t
		err := inNamespace(func() error { return unix.Statfs(dir, &disk) })
		return err == nil && disk.Type == unix.FUSE_SUPER_MAGIC
	})
	own := exec.Command("sh", "-c", `chown "$1:$2" "$0" && chmod 755 "$0"`, dir, strconv.Itoa(l.UID), strconv.Itoa(l.GID))
	l.check(inNamespace(own.Run))
}
