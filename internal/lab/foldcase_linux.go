package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// DiskThatIgnoresCase mounts an empty NTFS disk and returns its path. Only the user's commands see it, so a test reads
// and writes it with [Lab.Sh]. It lists every name in lower case. The test is skipped where no such disk can be had.
func (l *Lab) DiskThatIgnoresCase() string {
	l.t.Helper()
	Need(l.t, "lowntfs-3g", "mountpoint")
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil || l.UID == os.Getuid() && l.UID != 0 {
		Skip(l.t, "only root, with /dev/fuse, can mount a disk that ignores case")
	}
	device.Close()

	image, dir := filepath.Join(l.t.TempDir(), "disk"), l.TempDir()
	format := exec.Command("sh", "-c", `truncate -s 32M "$0" && PATH=$PATH:/usr/sbin:/sbin mkntfs -qFQ "$0"`, image)
	if output, err := format.CombinedOutput(); err != nil {
		l.t.Fatalf("formatting the disk: %v\n%s", err, output)
	}
	options := fmt.Sprintf("no_detach,ignore_case,allow_other,uid=%d,gid=%d,dmask=022,fmask=133", l.UID, l.GID)
	// The server stays root, and is started in the user's mount namespace.
	server := exec.Command("lowntfs-3g", "-o", options, image, dir)
	l.AsUser(server.Start)
	l.t.Cleanup(func() {
		_ = server.Process.Kill() // it may have ended
		_ = server.Wait()
	})
	l.Eventually("the disk to be mounted", func() bool { return l.Run("mountpoint", "-q", dir).Status == 0 })
	return dir
}
