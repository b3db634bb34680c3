package layers

import (
	"archive/tar"
	"bytes"
	"errors"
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
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/paddock-sandbox/paddock/internal/lab/oci"
)

// A listing has the content of each file, "->TARGET" for a link, and "/" for a directory.
type listing map[string]string

func roomy() Limits { return Limits{Bytes: 1 << 20, Entries: 1000, Text: 1 << 20} }

func flatten(t *testing.T, limits Limits, unpack bool, layers ...[]byte) (string, error) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "image")
	tree, err := New(dir, limits)
	if err != nil {
		t.Fatal(err)
	}
	for _, layer := range layers {
		if err := tree.Apply(bytes.NewReader(layer)); err != nil {
			return dir, err
		}
	}
	_, err = tree.Finish(unpack)
	return dir, err
}

func onDisk(t *testing.T, dir string) listing {
	t.Helper()
	root, found := filepath.Join(dir, RootName), listing{}
	err := filepath.Walk(root, func(at string, info fs.FileInfo, err error) error {
		if err != nil || at == root {
			return err
		}
		switch name, mode := at[len(root)+1:], info.Mode(); {
		case mode&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice|fs.ModeNamedPipe) != 0 || mode&0o600 != 0o600:
			err = fmt.Errorf("%s has the mode %v", name, mode)
		case mode.IsDir():
			found[name] = "/"
		case mode.IsRegular():
			content, readErr := os.ReadFile(at)
			found[name], err = string(content), readErr
		default:
			target, readErr := os.Readlink(at)
			found[name], err = "->"+target, readErr
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func inTar(t *testing.T, dir string) (listing, map[string]*tar.Header) {
	t.Helper()
	var flat bytes.Buffer
	if err := WriteTar(dir, &flat); err != nil {
		t.Fatal(err)
	}
	found, headers := listing{}, map[string]*tar.Header{}
	for archive := tar.NewReader(&flat); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			delete(found, ".")
			return found, headers
		} else if err != nil {
			t.Fatal(err)
		}
		name := path.Clean(h.Name)
		if name != "." && found[path.Dir(name)] != "/" {
			t.Errorf("%q comes before its directory", name)
		}
		content, _ := io.ReadAll(archive)
		headers[name] = h
		found[name] = map[byte]string{tar.TypeReg: string(content), tar.TypeDir: "/", tar.TypeSymlink: "->" + h.Linkname, tar.TypeLink: found[h.Linkname]}[h.Typeflag]
	}
}

type example struct {
	layers [][]byte
	want   listing
}

func examples() map[string]example {
	file, dir, symlink, link, layer := oci.File, oci.Dir, oci.Symlink, oci.Link, oci.Tar
	base := layer(file("d/old", "1"), file("d/sub/deep", "2"))
	special := func(name string, kind byte) oci.Entry {
		return oci.Entry{Header: tar.Header{Name: name, Typeflag: kind}}
	}
	return map[string]example{
		"no layer":          {nil, listing{}},
		"spellings":         {[][]byte{layer(dir("./", 0o755), file("/a", "1"), file("./b//c/../d", "2"), file("\xff", "3"))}, listing{"a": "1", "b": "/", "b/d": "2", "\xff": "3"}},
		"whiteout":          {[][]byte{base, layer(file("d/.wh.sub", ""), file("none/.wh.x", ""))}, listing{"d": "/", "d/old": "1"}},
		"whiteout of dots":  {[][]byte{layer(file("d/a", "1")), layer(file("d/.wh..", ""), file("d/.wh...", ""), file("d/.wh.", ""))}, listing{"d": "/", "d/a": "1"}},
		"own layer stays":   {[][]byte{base, layer(file("d/new", "3"), file(".wh.d", ""))}, listing{"d": "/", "d/new": "3"}},
		"opaque first":      {[][]byte{base, layer(file("d/.wh..wh..opq", ""), file("d/sub/new", "3"))}, listing{"d": "/", "d/sub": "/", "d/sub/new": "3"}},
		"opaque last":       {[][]byte{base, layer(file("d/sub/new", "3"), file("d/.wh..wh..opq", ""))}, listing{"d": "/", "d/sub": "/", "d/sub/new": "3"}},
		"aufs":              {[][]byte{layer(dir(".wh..wh.plnk", 0o700), file(".wh..wh.plnk/1", "x"))}, listing{}},
		"file over dir":     {[][]byte{base, layer(file("d", "3"))}, listing{"d": "3"}},
		"dir over file":     {[][]byte{layer(file("d", "1")), layer(file("d/a", "2"))}, listing{"d": "/", "d/a": "2"}},
		"dir over link":     {[][]byte{layer(dir("e", 0o755), symlink("d", "e")), layer(dir("d", 0o755), file("d/a", "1"))}, listing{"d": "/", "d/a": "1", "e": "/"}},
		"file over link":    {[][]byte{layer(file("a", "1"), symlink("b", "a"), file("b", "2"))}, listing{"a": "1", "b": "2"}},
		"merged usr":        {[][]byte{layer(dir("usr/bin", 0o755), symlink("bin", "usr/bin")), layer(file("bin/sh", "1"))}, listing{"bin": "->usr/bin", "usr": "/", "usr/bin": "/", "usr/bin/sh": "1"}},
		"link keeps old":    {[][]byte{layer(file("a", "1"), link("b", "a")), layer(file("a", "2"))}, listing{"a": "2", "b": "1"}},
		"link to hidden":    {[][]byte{layer(file("a", "1")), layer(link("b", "/a"), file(".wh.a", ""))}, listing{"b": "1"}},
		"link to a symlink": {[][]byte{layer(symlink("a", "/absent"), link("b", "a"))}, listing{"a": "->/absent", "b": "->/absent"}},
		"closed dirs":       {[][]byte{layer(dir("d", 0), dir("d/e", 0o111)), layer(file("d/e/a", "1"))}, listing{"d": "/", "d/e": "/", "d/e/a": "1"}},
		"devices":           {[][]byte{layer(file("a", "1")), layer(special("a", tar.TypeChar), special("b", tar.TypeBlock), special("c", tar.TypeFifo))}, listing{}},
	}
}

func TestFlatten(t *testing.T) {
	for name, c := range examples() {
		t.Run(name, func(t *testing.T) {
			for _, unpack := range []bool{true, false} {
				dir, err := flatten(t, roomy(), unpack, c.layers...)
				if err != nil {
					t.Fatal(err)
				}
				got, _ := inTar(t, dir)
				if diff := cmp.Diff(c.want, got); diff != "" {
					t.Errorf("the tar (-want +got):\n%s", diff)
				} else if unpack && !maps.Equal(onDisk(t, dir), got) {
					t.Errorf("the root has %q", onDisk(t, dir))
				}
			}
		})
	}
}

func TestOnlyTheTarHasTrueOwnersAndModes(t *testing.T) {
	const capability = "SCHILY.xattr.security.capability"
	sudo := oci.File("sudo", "x")
	sudo.Mode, sudo.Uid, sudo.Gid, sudo.ModTime = 0o6111, 7, 3_000_000, time.Unix(1e9, 0)
	sudo.PAXRecords = map[string]string{capability: "\x01\x00", "SCHILY.xattr.trusted.overlay.redirect": "/a", "SCHILY.xattr.user.overlay.opaque": "y"}
	dir, err := flatten(t, roomy(), true, oci.Tar(sudo, oci.Link("twin", "sudo"), oci.Dir("tmp", 0o1777), oci.Dir("shut", 0o2000)))
	if err != nil {
		t.Fatal(err)
	}
	_, headers := inTar(t, dir)
	h := headers["sudo"]
	delete(h.PAXRecords, "gid")
	if h.Mode != 0o6111 || h.Uid != 7 || h.Gid != 3_000_000 || h.ModTime.Unix() != 1e9 || !maps.Equal(h.PAXRecords, map[string]string{capability: "\x01\x00"}) {
		t.Errorf("got %+v", h)
	}
	if headers["twin"].Typeflag != tar.TypeLink || headers["shut"].Mode != 0o2000 {
		t.Errorf("got %+v and %+v", headers["twin"], headers["shut"])
	}
	infos := map[string]fs.FileInfo{}
	for name, want := range map[string]string{"sudo": "-rwx--x--x", "twin": "-rwx--x--x", "tmp": "dtrwxrwxrwx", "shut": "drwx------"} {
		if infos[name], err = os.Stat(filepath.Join(dir, RootName, name)); err != nil || infos[name].Mode().String() != want {
			t.Fatalf("%s: %v, %v; want %s", name, infos[name], err, want)
		}
	}
	if !os.SameFile(infos["sudo"], infos["twin"]) || infos["sudo"].ModTime().Unix() != 1e9 {
		t.Errorf("got %+v and %+v", infos["sudo"], infos["twin"])
	}
}

func TestLinksLeadNowhereOnTheHost(t *testing.T) {
	outside := t.TempDir()
	victim := filepath.Join(outside, "victim")
	if err := os.WriteFile(victim, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	before, _ := os.Stat(victim)
	for _, target := range []string{outside, strings.Repeat("../", 30) + outside} {
		links := oci.Tar(oci.Symlink("out", target), oci.Symlink("file", target+"/victim"))
		for _, e := range []oci.Entry{
			oci.File("out/victim", "theirs"), oci.File("out/new", ""), oci.File("file", "theirs"), oci.Dir("out", 0), oci.Dir("out/victim", 0),
			oci.File("out/.wh.victim", ""), oci.File("out/.wh..wh..opq", ""), oci.Link("copy", "out/victim"), oci.Link("copy", "file"), oci.Link("copy", victim),
		} {
			if dir, err := flatten(t, roomy(), true, links, oci.Tar(e)); err == nil && onDisk(t, dir)["copy"] == "mine" {
				t.Errorf("%s reads the host's file", e.Linkname)
			}
			after, err := os.Stat(victim)
			names, _ := os.ReadDir(outside)
			if err != nil || len(names) != 1 || after.Size() != before.Size() || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
				t.Fatalf("%s changed the host: %v, %v, %v", e.Name, after, names, err)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	file, owner := oci.File, oci.File("a", "")
	owner.Uid = -1
	deep := func(n int) string { return strings.Repeat("d/", n) + "f" }
	big := func(n int) oci.Entry { return file("a", strings.Repeat("x", n)) }
	long := strings.Repeat(strings.Repeat("n", 250)+"/", 9)
	tight := Limits{Bytes: 100, Entries: 3, Text: 20}
	for _, c := range []struct {
		want             string
		limits           Limits
		refused, allowed []oci.Entry
	}{
		{"out of the image", roomy(), []oci.Entry{file("a/../../b", "")}, []oci.Entry{file("a/../..b", "")}},
		{"out of the image", roomy(), []oci.Entry{oci.Link("a", "../b")}, nil},
		{"no file of the image", roomy(), []oci.Entry{oci.Dir("d", 0o755), oci.Link("a", "d")}, []oci.Entry{file("d", ""), oci.Link("a", "d")}},
		{"too many links", roomy(), []oci.Entry{oci.Symlink("a", "a"), file("a/b", "")}, []oci.Entry{oci.Symlink("a", "a")}},
		{"root is not", roomy(), []oci.Entry{oci.Symlink(".", "a")}, []oci.Entry{oci.Dir(".", 0o755)}},
		{"owner", roomy(), []oci.Entry{owner}, nil},
		{"deep", roomy(), []oci.Entry{file(deep(maxDepth+1), "")}, []oci.Entry{file(deep(maxDepth), "")}},
		{"deep", roomy(), []oci.Entry{oci.Symlink("a", deep(100)), file("a/"+deep(100), "")}, nil},
		{"too long", roomy(), []oci.Entry{file(strings.Repeat("n", maxName+1), "")}, []oci.Entry{file(strings.Repeat("n", maxName), "")}},
		{"too long", roomy(), []oci.Entry{oci.Symlink("a", long), file("a/"+long+"f", "")}, nil},
		{"MiB", tight, []oci.Entry{big(50), big(51)}, []oci.Entry{big(50), big(50)}},
		{"3 files", tight, []oci.Entry{file(deep(3), "")}, []oci.Entry{file(deep(2), "")}},
		{"names", tight, []oci.Entry{oci.Symlink("a", deep(10))}, []oci.Entry{oci.Symlink("a", deep(9))}},
	} {
		if _, err := flatten(t, c.limits, true, oci.Tar(c.refused...)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if _, err := flatten(t, c.limits, true, oci.Tar(c.allowed...)); err != nil {
			t.Errorf("the twin of %q: %v", c.want, err)
		}
	}
	if _, err := flatten(t, roomy(), true, oci.Tar(big(2000))[:1500]); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a layer that is cut short: %v", err)
	}
}

// The specification has a layer's whiteouts act before all else in it, wherever they stand.
func TestWhiteoutsActFirst(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	name := func() string { return []string{"a", "b", "a/a", "a/b", "b/a", "a/a/a", "a/b/a"}[random.IntN(7)] }
	for range 100 {
		var lower, upper, whiteouts []oci.Entry
		for range 4 {
			lower, upper = append(lower, oci.File(name()+"/f", "lower")), append(upper, oci.File(name()+"/g", "upper"))
		}
		for range 2 {
			dir, base := path.Split(name())
			whiteouts = append(whiteouts, oci.File(dir+[]string{whiteoutPrefix + base, opaqueMarker}[random.IntN(2)], ""))
		}
		mixed := slices.Concat(upper, whiteouts)
		random.Shuffle(len(mixed), func(i, j int) { mixed[i], mixed[j] = mixed[j], mixed[i] })
		files := func(layers ...[]byte) listing {
			dir, err := flatten(t, roomy(), false, layers...)
			if err != nil {
				t.Fatal(err)
			}
			found, _ := inTar(t, dir)
			maps.DeleteFunc(found, func(_, content string) bool { return content == "/" })
			return found
		}
		if diff := cmp.Diff(files(oci.Tar(lower...), oci.Tar(whiteouts...), oci.Tar(upper...)), files(oci.Tar(lower...), oci.Tar(mixed...))); diff != "" {
			t.Fatalf("%v over %v (-want +got):\n%s", mixed, lower, diff)
		}
	}
}

// A tar's checksums stop most mutations, so each line of script is also made into an entry: a kind, a name and a target.
func FuzzLayers(f *testing.F) {
	for _, c := range examples() {
		for _, layer := range c.layers {
			f.Add(layer, "2 up ../..\n0 up/a\n1 b up/a\n5 d/sub\n\n0 d/.wh..wh..opq\n0 .wh.a")
		}
	}
	f.Fuzz(func(t *testing.T, first []byte, script string) {
		layers := [][]byte{first}
		for part := range strings.SplitSeq(script, "\n\n") {
			var layer bytes.Buffer
			out := tar.NewWriter(&layer)
			for line := range strings.Lines(part) {
				if words := append(strings.Fields(line), ""); len(words) > 2 {
					_ = out.WriteHeader(&tar.Header{Typeflag: words[0][0], Name: words[1], Linkname: words[2], Mode: 0o7777}) // it refuses some
				}
			}
			layers = append(layers, layer.Bytes())
		}
		dir, err := flatten(t, Limits{Bytes: 1 << 20, Entries: 200, Text: 3000}, true, layers...)
		if beside, _ := os.ReadDir(filepath.Dir(dir)); len(beside) != 1 {
			t.Fatalf("beside the image there are %v", beside)
		} else if err != nil {
			return
		}
		if got, _ := inTar(t, dir); !maps.Equal(got, onDisk(t, dir)) {
			t.Fatalf("the tar has %q, and the root %q", got, onDisk(t, dir))
		}
	})
}
