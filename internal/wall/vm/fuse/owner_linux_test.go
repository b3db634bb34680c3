package fuse

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestGuestsRootPassesTheUsersOwnModes(t *testing.T) {
	c := world(t)
	onHost(t, c.dir, "chmod 444 share/free/file share/.local/token; chmod 555 share/free")
	runtime.LockOSThread() // never unlocked: the thread ends with the test
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	must(t, unix.Capset(&header, &new([2]unix.CapUserData)[0]))

	free, file := c.at("0/free"), c.at("0/free/file")
	c.must(opWrite, file, writing(file).body...)
	c.must(opUnlink, free, texts("spare"))
	c.must(opMkdir, free, words(0o755, 0), texts("d"))
	if modes := onHost(t, c.dir, "stat -c %a share/free share/free/file; cat share/free/file"); modes != "555\n444\nevil" {
		t.Errorf("afterwards: %q", modes)
	}
	c.refusesAll("guarded", writing(c.at("0/.local/token")))
}
