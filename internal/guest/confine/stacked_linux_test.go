package confine

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const (
	plainRoot     = "tmpfs / tmpfs ro,nosuid 0 0\n"
	encryptedHome = "/home/.ecryptfs/me/.Private /home/me ecryptfs rw,nosuid,ecryptfs_cipher=aes 0 0\n"
	desktopShare  = "/run/host_mark/Users /my\\040data fakeowner rw,nosuid,fakeowner 0 0\n"
	desktopShown  = "/run/host_mark/Users /data fakeowner ro,nosuid,fakeowner 0 0\n"
)

// A directory with no rule stands for the lower layer of a stacked file system, which a test cannot mount.
func TestLowerLayersCanBeOpened(t *testing.T) {
	if LandlockABI() < abiRefer {
		lab.Skip(t, "this kernel has no Landlock to test")
	}
	type can struct{ list, read, write, create bool }
	for _, c := range []struct {
		table      string
		everywhere uint64
		want       can
	}{
		{plainRoot, accessRead | accessWrite, can{}},
		{"ecryptfs /fakeowner fuse.ecryptfs rw 0 0\n", accessRead | accessWrite, can{}},
		{plainRoot + encryptedHome, accessRead, can{list: true}},
		{plainRoot + desktopShown, accessRead, can{list: true, read: true}},
		{plainRoot + desktopShare, accessRead | accessWrite, can{list: true, read: true, write: true}},
	} {
		tree, lower := t.TempDir(), t.TempDir()
		attr := knownRights(LandlockABI())
		var err error
		attr.Handled_access_fs, err = adjustForStackedMounts(attr.Handled_access_fs, c.everywhere, c.table)
		if err := errors.Join(err, os.WriteFile(lower+"/file", nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		opens := func(name string, flags int) bool {
			file, err := os.OpenFile(lower+name, flags, 0o600)
			file.Close()
			return err == nil
		}
		result := make(chan can)
		go func() {
			runtime.LockOSThread() // never unlocked, so the thread ends with its rules
			err = errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), enforceRuleset(attr, map[string]uint64{tree: c.everywhere}, 0))
			result <- can{opens("", os.O_RDONLY), opens("/file", os.O_RDONLY), opens("/file", os.O_WRONLY), opens("/new", os.O_CREATE)}
		}()
		if got := <-result; got != c.want || err != nil {
			t.Errorf("with %q a command can %+v, %v; want %+v", c.table, got, err, c.want)
		}
	}
}

func TestWritesStayCheckedWhereTheRootIsReadOnly(t *testing.T) {
	if _, err := adjustForStackedMounts(accessRead|accessWrite, accessRead, plainRoot+desktopShare); err == nil {
		t.Error("a share that could not be written was accepted")
	}
	if handled, err := adjustForStackedMounts(accessRead|accessWrite, accessRead, plainRoot+encryptedHome); err != nil || handled&accessWrite != accessWrite {
		t.Errorf("with a writable share on eCryptfs, the rights %#x are checked: %v", handled, err)
	}
	// Under --nested no right is checked.
	if _, err := adjustForStackedMounts(0, accessRead, plainRoot+desktopShare); err != nil {
		t.Error(err)
	}
}

func FuzzFitToMounts(f *testing.F) {
	f.Add(uint64(accessRead), plainRoot+encryptedHome+desktopShown)
	f.Add(uint64(accessRead|accessWrite), desktopShare)
	f.Fuzz(func(t *testing.T, everywhere uint64, table string) {
		const all = accessRead | accessWrite | accessDevices | accessSockets
		handled, err := adjustForStackedMounts(all, everywhere, table)
		if err == nil && all&^handled&^everywhere != 0 {
			t.Errorf("the rights %#x are no longer checked, though some places lack them", all&^handled&^everywhere)
		}
	})
}
