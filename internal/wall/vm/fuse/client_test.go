package fuse

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onHost(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, environ()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("on the host: %s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func environ() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "HOME=/nonexistent",
		"GIT_AUTHOR_NAME=A", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=A", "GIT_COMMITTER_EMAIL=a@example.com",
	}
}

// A client writes the protocol itself, as the guest's root can, with no kernel to check what it asks.
type client struct {
	testing.TB
	*Server
	dir string
}

func tempDir(t testing.TB) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return dir
}

func socketPair(t testing.TB) (ours, theirs *net.UnixConn) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	wrap := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "port")
		defer file.Close()
		conn, err := net.FileConn(file)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn.(*net.UnixConn)
	}
	return wrap(pair[0]), wrap(pair[1])
}

func newClient(t testing.TB, dir string, mounts ...layout.Mount) *client {
	c := &client{t, New(Options{}), dir}
	t.Cleanup(func() { c.Close() })
	_, err := c.Share(mounts)
	must(t, err)
	c.must(opInit, 0, words(versionMajor, versionMinor, 0, 0))
	return c
}

func words(values ...uint32) (m message) { m.u32(values...); return m }
func longs(values ...uint64) (m message) { m.u64(values...); return m }
func texts(values ...string) message     { return message(strings.Join(values, "\x00") + "\x00") }

func request(op uint32, id uint64, parts ...message) message {
	m := append(words(0, op), longs(1, id, 0, 0)...)
	for _, part := range parts {
		m = append(m, part...)
	}
	m.end(0, int32(op))
	return m
}

// call returns the body of the reply, and its error number.
func (c *client) call(op uint32, id uint64, parts ...message) (*decoder, int32) {
	c.Helper()
	must(c, c.prepareOutput(request(op, id, parts...)))
	f := &decoder{rest: c.out}
	size, code, unique := f.u32(), int32(f.u32()), f.u64()
	if unique == 0 {
		return f, 0
	}
	return &decoder{rest: f.next(uint64(size - replyHeader))}, -code
}

func (c *client) must(op uint32, id uint64, parts ...message) *decoder {
	c.Helper()
	f, code := c.call(op, id, parts...)
	if code != 0 {
		c.Fatalf("request %d on node %d %q: error %d", op, id, parts, code)
	}
	return f
}

// at returns the node at a path, which starts with the number of a share.
func (c *client) at(path string) uint64 {
	c.Helper()
	id := uint64(rootID)
	for name := range strings.SplitSeq(path, "/") {
		id = c.must(opLookup, id, texts(name)).u64()
	}
	return id
}

// An attempt is one request.
type attempt struct {
	op   uint32
	id   uint64
	body []message
}

func (c *client) try(a attempt) (*decoder, int32) { return c.call(a.op, a.id, a.body...) }

func reading(id uint64) attempt { return attempt{opRead, id, []message{longs(0, 0, 4096)}} }

func writing(id uint64) attempt {
	return attempt{opWrite, id, []message{longs(0, 0, 4, 0, 0), message("evil")}}
}

func setting(id uint64, which, mode uint32) attempt {
	return attempt{opSetattr, id, []message{longs(uint64(which), 0, 0, 0, 1, 1, 0), words(0, 0, 0, mode, 0, 0, 0, 0)}}
}

func creating(dir uint64, name string, mode uint32) attempt {
	return attempt{opCreate, dir, []message{words(0, mode, 0, 0), texts(name)}}
}

func renaming(from uint64, old string, to uint64, name string, flags uint64) attempt {
	return attempt{opRename2, from, []message{longs(to, flags), texts(old, name)}}
}

// onNode lists every way to change a file, or to give it a name in free.
func onNode(id, free uint64) []attempt {
	return []attempt{
		writing(id), setting(id, 1<<3, 0), setting(id, 1<<0, 0o6777), setting(id, 1<<4|1<<5, 0),
		{opFallocate, id, []message{longs(0, 0, 999, 0)}},
		{opLink, free, []message{longs(id), texts("linked")}},
	}
}

// onName lists every way to change a name. The directory free has a file "spare", whose node is spare.
func onName(dir uint64, name string, free, spare uint64) []attempt {
	return []attempt{
		creating(dir, name, 0o6777),
		{opMknod, dir, []message{words(0o106777, 0, 0, 0), texts(name)}},
		{opMkdir, dir, []message{words(0o777, 0), texts(name)}},
		{opSymlink, dir, []message{texts(name, "../../outside")}},
		{opLink, dir, []message{longs(spare), texts(name)}},
		{opUnlink, dir, []message{texts(name)}},
		{opRmdir, dir, []message{texts(name)}},
		{opRename, dir, []message{longs(free), texts(name, "moved")}},
		renaming(free, "spare", dir, name, 0),
		renaming(free, "spare", dir, name, renameExchange),
		renaming(dir, name, free, "spare", renameExchange),
	}
}
