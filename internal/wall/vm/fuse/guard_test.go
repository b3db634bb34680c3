package fuse

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

const secret = "made-up secret"

// world serves a writable share (0), a read-only share (1) and a single file (2). The writable share contains the
// user's workspace and paddock's own files, which are masked.
func world(t testing.TB) *client {
	dir := tempDir(t)
	for name, content := range map[string]string{
		"outside/file": secret, "ro/file": "text", "ro/d/file": "text", "single": "text",
		"share/.local/token": "text", "share/.local/paddock/log": "text", "share/.local/notes": "text", "share/.netrc": secret, "share/workspace/key": secret,
		"share/hidden/file": secret, "share/free/spare": "text", "share/free/file": "text",
	} {
		must(t, os.MkdirAll(path.Dir(dir+"/"+name), 0o755))
		must(t, os.WriteFile(dir+"/"+name, []byte(content), 0o644))
	}
	must(t, os.Symlink("../outside", dir+"/share/out"))
	must(t, os.Symlink(dir+"/outside/file", dir+"/share/file"))
	return newClient(t, dir, worldPlan(dir)...)
}

func worldPlan(dir string) []layout.Mount {
	return []layout.Mount{
		{Kind: layout.Bind, Source: dir, Target: "/share", Writable: true}, // loses to the next
		{Kind: layout.Bind, Source: dir + "/share", Target: "/share", Writable: true, Covers: []layout.Cover{
			{Path: ".local/token", Guard: layout.Mask}, {Path: ".local/paddock", Guard: layout.Mask},
			{Path: ".local/gone", Guard: layout.Mask}, {Path: ".netrc", Guard: layout.Mask}, {Path: "workspace", Guard: layout.Mask},
		}},
		{Kind: layout.Bind, Source: dir + "/ro", Target: "/ro"},
		{Kind: layout.Bind, Source: dir + "/single", Target: "/single"},
		{Kind: layout.Tmpfs, Target: "/share/hidden"},
	}
}

// guarded describes all that the guest must not change, and what it must not make.
func (c *client) guarded() string {
	var all strings.Builder
	must(c, filepath.WalkDir(c.dir, func(file string, entry fs.DirEntry, err error) error {
		must(c, err)
		name := strings.TrimPrefix(file, c.dir)
		info, err := entry.Info()
		must(c, err)
		within := func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }
		if info.IsDir() && info.Mode()&0o700 != 0o700 { // the guest has closed a directory of its own
			must(c, os.Chmod(file, info.Mode()|0o700))
		}
		if info.Mode()&(fs.ModeDevice|fs.ModeSetuid) != 0 || !info.IsDir() && info.Mode()&fs.ModeSetgid != 0 || !within("/share") ||
			slices.ContainsFunc([]string{"/share/.local/token", "/share/.local/paddock", "/share/.local/gone", "/share/.netrc", "/share/workspace", "/share/hidden"}, within) {
			st, _ := statAt(unix.AT_FDCWD, file)
			fmt.Fprintln(&all, name, st.identity, st.mode, st.links, st.stamp())
		}
		return nil
	}))
	return all.String()
}

func (c *client) refusesAll(what string, attempts ...attempt) {
	c.Helper()
	before := c.guarded()
	for _, a := range attempts {
		if _, code := c.try(a); code == 0 {
			c.Errorf("%s: request %d %q was granted", what, a.op, a.body)
		}
	}
	if after := c.guarded(); after != before {
		c.Errorf("%s: from\n%s\nto\n%s", what, before, after)
	}
}

func (c *client) wantContent(id uint64, want string) {
	c.Helper()
	if f, _ := c.try(reading(id)); string(f.rest) != want {
		c.Errorf("node %d holds %q, want %q", id, f.rest, want)
	}
}

func TestEveryAttemptWorksWhereNothingIsGuarded(t *testing.T) {
	for i := range onNode(0, 0) {
		c := world(t)
		a := onNode(c.at("0/.local/notes"), c.at("0/free"))[i]
		c.must(a.op, a.id, a.body...)
	}
	for i, a := range onName(0, "", 0, 0) {
		c, name := world(t), "notes"
		if i < 5 {
			name = "new"
		} else if a.op == opRmdir {
			name = "empty"
			must(t, os.Mkdir(c.dir+"/share/.local/empty", 0o755))
		}
		before := c.guarded()
		a = onName(c.at("0/.local"), name, c.at("0/free"), c.at("0/free/spare"))[i]
		if c.must(a.op, a.id, a.body...); c.guarded() != before {
			t.Errorf("request %d made a setuid file", a.op)
		}
	}
}

func TestMaskedAndReadOnlyPathsCannotBeChanged(t *testing.T) {
	c := world(t)
	free, spare := c.at("0/free"), c.at("0/free/spare")
	for _, file := range []string{"0/.local/token", "0/.local/paddock", "0/.netrc", "0/workspace", "0/hidden", "1", "1/file", "1/d/file", "2"} {
		c.refusesAll(file, onNode(c.at(file), free)...)
	}
	for _, file := range []string{
		"0/.local", "0/.local/token", "0/.local/gone", "0/.local/GONE", "0/.local/paddock", "0/.local/paddock/log", "0/.local/paddock/new",
		"0/.netrc", "0/workspace", "0/workspace/key", "0/workspace/new", "0/hidden", "0/hidden/file", "1/file", "1/new", "1/d", "2/new",
	} {
		c.refusesAll(file, onName(c.at(path.Dir(file)), path.Base(file), free, spare)...)
	}
	c.refusesAll("the top", onName(rootID, "0", free, spare)...)
	c.refusesAll("devices", renaming(free, "spare", free, "other", 4),
		attempt{opMknod, free, []message{words(unix.S_IFCHR|0o666, 0x103, 0, 0), texts("null")}},
		attempt{opMknod, free, []message{words(unix.S_IFBLK|0o666, 0, 0, 0), texts("disk")}})

	c.wantContent(c.at("2"), "text")
	c.wantContent(c.at("0/.netrc"), "")
	for _, dir := range []string{"0/workspace", "0/hidden"} {
		listing := c.must(opReaddirplus, c.at(dir), longs(0, 2, 4096)).rest
		if _, code := c.call(opLookup, c.at(dir), texts("key")); code == 0 || len(listing) > 0 {
			t.Errorf("%s shows %q", dir, listing)
		}
	}
}

func TestNothingOutsideIsReached(t *testing.T) {
	c := world(t)
	root, free, spare := c.at("0"), c.at("0/free"), c.at("0/free/spare")
	for _, name := range []string{"..", ".", "", "../outside/file", "out/file", c.dir + "/outside/new", "free/../.netrc", strings.Repeat("n", 256)} {
		c.refusesAll(name, append(onName(root, name, free, spare), attempt{opLookup, root, []message{texts(name)}})...)
	}
	out, file := c.at("0/out"), c.at("0/file")
	c.refusesAll("a link as a directory", append(onName(out, "file", free, spare), attempt{opLookup, out, []message{texts("file")}})...)
	c.refusesAll("a link as a file", reading(file), writing(file), setting(file, setSize, 0), setting(file, setMode, 0o777), creating(root, "file", 0o644))
	before := c.guarded()
	c.must(opSetattr, file, setting(file, setMtime, 0).body...)
	if c.must(opLink, free, longs(file), texts("second")); c.guarded() != before {
		t.Error("a link was followed")
	}

	// Another program with the same share swaps what the guest knows for links.
	known := c.at("0/free/file")
	must(t, os.Rename(c.dir+"/share/free", c.dir+"/share/aside"))
	must(t, os.Symlink("../outside", c.dir+"/share/free"))
	c.refusesAll("a swapped directory", slices.Concat(onNode(known, root), onName(free, "file", root, spare), []attempt{reading(known)})...)

	must(t, unix.Mkfifo(c.dir+"/share/pipe", 0o666))
	c.refusesAll("a FIFO", reading(c.at("0/pipe")), writing(c.at("0/pipe")), attempt{opFsync, c.at("0/pipe"), nil})
}

// A hard link is what another spelling looks like on a file system that folds names.
func TestOtherNamesOfAGuardedFile(t *testing.T) {
	c := world(t)
	free, spare := c.at("0/free"), c.at("0/free/spare")
	clear(c.shares[0].covered) // so that the names alone must do
	for _, spelling := range []string{"TOKEN", "to\u200cken", "TOKEN~1", "token. "} {
		if err := os.Link(c.dir+"/share/.local/token", c.dir+"/share/.local/"+spelling); err != nil && !os.IsExist(err) {
			t.Fatal(err)
		}
		c.refusesAll(spelling, slices.Concat(onNode(c.at("0/.local/"+spelling), free), onName(c.at("0/.local"), spelling, free, spare))...)
	}
	c.must(opCreate, c.at("0/.local"), creating(0, "töken", 0o644).body...)

	c = world(t)
	if len(c.shares[0].covered) == 0 {
		lab.Skip(t, "this file system keeps no birth time")
	}
	must(t, os.Link(c.dir+"/share/.netrc", c.dir+"/share/copy"))
	must(t, os.Link(c.dir+"/share/.local/token", c.dir+"/share/settings"))
	must(t, os.Rename(c.dir+"/share/workspace", c.dir+"/share/old-workspace"))
	c.wantContent(c.at("0/copy"), "")
	c.refusesAll("a hard link", onNode(c.at("0/settings"), c.at("0/free"))...)
	c.refusesAll("a renamed mask", attempt{opLookup, c.at("0/old-workspace"), []message{texts("key")}})
}

func TestACoverHoldsForAReplacement(t *testing.T) {
	// The host writes the new version under another name, which the guest has open.
	c := world(t)
	must(t, os.WriteFile(c.dir+"/share/.local/token.lock", nil, 0o644))
	lock := c.at("0/.local/token.lock")
	c.must(opWrite, lock, writing(lock).body...)
	must(t, os.Rename(c.dir+"/share/.local/token.lock", c.dir+"/share/.local/token"))
	c.refusesAll("a replacement", onNode(lock, c.at("0"))...)
}

func TestShareRefusesSymlinksAndSpecialFiles(t *testing.T) {
	dir := tempDir(t)
	onHost(t, dir, "mkdir real real/d; ln -s real link; mkfifo pipe")
	for _, source := range []string{"link", "link/d", "pipe", "absent"} {
		s := New(Options{})
		defer s.Close()
		m := layout.Mount{Kind: layout.Bind, Source: dir + "/" + source, Target: "/t"}
		if _, err := s.Share([]layout.Mount{m}); err == nil {
			t.Errorf("%s was shared", source)
		}
		m.Optional = true
		plan, err := s.Share([]layout.Mount{m, {Kind: layout.Bind, Source: dir + "/real/d", Target: "/d"}})
		if err != nil || len(plan) != 1 || plan[0].Source != Dir+"/0" {
			t.Errorf("with %s optional: %v, %v", source, plan, err)
		}
	}
	s := New(Options{})
	defer s.Close()
	leaves := []layout.Cover{{Path: "../outside", Guard: layout.Pin}}
	if _, err := s.Share([]layout.Mount{{Kind: layout.Bind, Source: dir + "/real", Target: "/t", Covers: leaves}}); err == nil {
		t.Error("a cover outside the share was taken")
	}
}

func TestFloodsAreBounded(t *testing.T) {
	c := world(t)
	free := c.at("0/free")
	for i := range 3 * maxOpen {
		c.must(opCreate, free, creating(0, fmt.Sprint(i), 0o644).body...)
		if i%2 == 0 {
			c.must(opUnlink, free, texts(fmt.Sprint(i)))
		}
	}
	open := 0
	for _, n := range c.nodes {
		if n.file != nil {
			open++
		}
	}
	if open > 2*maxOpen || len(c.requestFDs) > 0 {
		t.Errorf("%d files are open", open+len(c.requestFDs))
	}

	c.absent = maxAbsent - 10
	for i := range 10 {
		c.at(fmt.Sprint("0/absent", i))
	}
	c.named = maxNames
	if _, code := c.call(opLookup, free, texts("spare")); code != linuxErrno(unix.ENFILE) || c.absent >= maxAbsent {
		t.Errorf("error %d with a full table, and %d absent names", code, c.absent)
	}
	c.refusesAll("a long read", attempt{opRead, c.at("2"), []message{longs(0, 0, maxTransfer+1)}})
}

func TestBadStreamEndsTheService(t *testing.T) {
	for _, size := range []uint32{0, requestHeader - 1, maxMessage + 1} {
		ours, theirs := socketPair(t)
		theirs.Write(words(size))
		if err := New(Options{}).Serve(ours); err == nil {
			t.Errorf("a message of %d bytes was taken", size)
		}
	}
}

func TestGuestThatDoesNotReadCannotHoldUpTheEnd(t *testing.T) {
	c := world(t)
	file := c.at("0/free/file")
	must(t, os.Truncate(c.dir+"/share/free/file", maxTransfer))
	ours, theirs := socketPair(t)
	go func() { _ = c.Serve(ours) }()
	theirs.Write(bytes.Repeat(request(opRead, file, longs(0, 0, maxTransfer)), 32))
	_, err := io.ReadFull(theirs, make([]byte, 1)) // the rest of the replies now wait
	must(t, err)
	must(t, c.Close())
}

// play reads a script as a series of requests, most of them well-formed, and checks the guards after them.
func play(t *testing.T, script []byte) {
	c := world(t)
	before := c.guarded()
	names := []string{
		".local", "token", "paddock", "log", "gone", ".netrc", ".NETRC", "workspace", "key", "hidden", "file", "free", "spare", "out", "d", "moved",
		"linked", "..", "0", "1", "2",
	}
	for _, known := range []string{"0/.local/token", "0/.local/paddock", "0/.netrc", "0/workspace", "0/out", "0/free/spare", "1/d/file", "2"} {
		c.at(known)
	}
	for f := (&decoder{rest: script}); len(f.rest) > 0; {
		pick := func(n int) int { return int(f.uint(1)) % n }
		ids := slices.Sorted(maps.Keys(c.nodes))
		node, other, name := ids[pick(len(ids))], ids[pick(len(ids))], names[pick(len(names))]
		all := slices.Concat(onNode(node, other), onName(node, name, other, ids[pick(len(ids))]), []attempt{
			reading(node), reading(node), {opLookup, node, []message{texts(name)}}, {opReaddirplus, node, []message{longs(0, 0, 4096)}},
			{opForget, node, []message{longs(1)}}, renaming(node, name, other, names[pick(len(names))], uint64(pick(5))),
			{uint32(pick(48)), node, []message{f.next(uint64(pick(2) * min(pick(96), len(f.rest))))}},
		})
		a := all[pick(len(all))]
		if c.try(a); bytes.Contains(c.out, []byte(secret)) && !bytes.Contains(script, []byte(secret)) {
			t.Fatalf("request %d on node %d read a secret", a.op, a.id)
		}
	}
	if after := c.guarded(); after != before {
		t.Fatalf("from\n%s\nto\n%s", before, after)
	}
	c.readChanges()
	c.started = false // there is no relay to hold
	state, err := c.Save(t.Context())
	must(t, err)
	must(t, newClient(t, c.dir, worldPlan(c.dir)...).Load(state))
}

func TestRandomRequests(t *testing.T) {
	for seed := range byte(20) {
		script := make([]byte, 20_000)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		t.Run(fmt.Sprint(seed), func(t *testing.T) { play(t, script) })
	}
}

func FuzzRequests(f *testing.F) {
	f.Add([]byte("\x01\x05\x00\x03\x00\x00\x00\x00\x00\x09\x04\x02\x01\x03\x00\x00\x00\x00\x00\x0d"))
	f.Fuzz(play)
}

func FuzzLoad(f *testing.F) {
	c := world(f)
	c.at("0/.local/paddock")
	c.at("0/.netrc")
	c.at("0/absent")
	c.started = false
	state, err := c.Save(f.Context())
	must(f, err)
	f.Add(state)
	f.Fuzz(func(t *testing.T, state []byte) {
		next := newClient(t, c.dir, worldPlan(c.dir)...)
		if next.Load(state) != nil {
			return
		}
		for _, id := range slices.Sorted(maps.Keys(next.nodes)) {
			if f, _ := next.try(reading(id)); bytes.Contains(f.rest, []byte(secret)) {
				t.Errorf("node %d holds a secret", id)
			}
		}
	})
}
