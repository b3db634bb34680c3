package hostfs

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func TestRealPlace(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	err := errors.Join(os.MkdirAll(dir+"/disk/me", 0o700), os.Mkdir(dir+"/disk/work", 0o700), os.Symlink("disk", dir+"/home"),
		os.Symlink("/etc", dir+"/disk/me/link"), os.Symlink("/etc", dir+"/disk/work/link"), os.Symlink("/etc", dir+"/unseen"))
	if err != nil {
		t.Fatal(err)
	}
	bin, _ := filepath.EvalSymlinks("/bin")
	h := host.Host{Home: dir + "/home/me", RealHome: dir + "/disk/me", Untrusted: []string{dir + "/disk/work"}}
	for path, want := range map[string]string{
		"/var/run/x.sock":         "/run/x.sock",
		"/var/lock/a/b":           "/run/lock/a/b",
		"/bin/absent/tool":        bin + "/absent/tool",
		dir + "/home/other/x":     dir + "/disk/other/x",
		dir + "/home/work/link/x": dir + "/disk/work/link/x",
		// A link at the place itself is replaced, and the others are not there inside.
		"/var/run":              "/var/run",
		"/var/running/x":        "/var/running/x",
		dir + "/disk/me/link/x": dir + "/disk/me/link/x",
		dir + "/unseen/x":       dir + "/unseen/x",
	} {
		if got := MountPoint(h, path); got != want {
			t.Errorf("%s is at %s, want %s", path, got, want)
		}
	}
}
