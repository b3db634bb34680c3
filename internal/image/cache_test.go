package image

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/lab/oci"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCache also returns a workspace.
func newCache(t testing.TB) (Cache, string) {
	// An image's arrival waits for the whole file system, so a disk would make the tests slow.
	if runtime.GOOS == "linux" {
		t.Setenv("TMPDIR", "/dev/shm")
	}
	home := must(filepath.EvalSymlinks(t.TempDir()))(t)
	h := host.Host{Home: home, Untrusted: []string{home + "/project"}}
	ok(t, os.Mkdir(h.Untrusted[0], 0o700))
	return Cache{Host: h, Store: must(store.Open(h))(t)}, h.Untrusted[0]
}

func save(t testing.TB, path, content string) (id string) {
	img := oci.Of(oci.File("version", content))
	ok(t, os.WriteFile(path+".new", img.Saved(), 0o600))
	ok(t, os.Rename(path+".new", path))
	return img.ID()
}

func idOf(img *Image, err error) string {
	if err != nil {
		return err.Error() + "; " + msg.Hint(err)
	}
	img.Close()
	return img.ID
}

func newBox(t testing.TB, c Cache, name, workspace string) store.Sandbox {
	return must(c.Store.Sandbox(store.ID{Namespace: store.DefaultNamespace, Name: name}, workspace, false))(t)
}

func TestSandboxKeepsItsImage(t *testing.T) {
	c, workspace := newCache(t)
	ctx, path := t.Context(), workspace+"/image.tar"
	old, young := newBox(t, c, "old", workspace), newBox(t, c, "young", workspace)
	expect := func(box store.Sandbox, want string) {
		t.Helper()
		if got := idOf(c.ForSandbox(ctx, box, path)); !strings.Contains(got, want) {
			t.Errorf("%s has %s, want %s", box.ID, got, want)
		}
	}
	first := save(t, path, "1")
	expect(old, first)
	second := save(t, path, "2")
	expect(old, first)
	expect(young, second)

	ok(t, os.RemoveAll(c.path()))
	expect(young, second)
	expect(old, "paddock destroy")
	ok(t, os.Remove(path))
	expect(young, second)
}

func TestTarballIsKnownByItsStat(t *testing.T) {
	c, workspace := newCache(t)
	path := workspace + "/image.tar"
	id := save(t, path, "1")
	info := must(os.Stat(path))(t)
	must(c.Open(t.Context(), path))(t).Close()
	ok(t, os.WriteFile(path, make([]byte, info.Size()), 0))
	ok(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	if got := idOf(c.Open(t.Context(), path)); got != id {
		t.Errorf("it was read again: %s", got)
	}
	if got := idOf(c.Pull(t.Context(), path)); got == id {
		t.Error("a pull did not read it")
	}
}

func TestCollect(t *testing.T) {
	c, workspace := newCache(t)
	ctx, ids := t.Context(), map[string]string{}
	for _, name := range []string{"pinned", "open", "idle", "default"} {
		ids[name] = save(t, workspace+"/"+name, name)
		must(c.Open(ctx, workspace+"/"+name))(t).Close()
	}
	ok(t, writeJSON(c.path(namesDir, hashKey(defaultName)), nameRecord{Pin: store.Pin{Name: defaultName, ID: ids["default"]}}))
	box := newBox(t, c, "box", workspace)
	must(c.ForSandbox(ctx, box, ids["pinned"]))(t).Close()
	open := must(c.Open(ctx, ids["open"]))(t)
	ok(t, os.WriteFile(open.Derived("disk"), nil, 0o600))
	ok(t, os.MkdirAll(c.path(workDir, "broken", "scratch"), 0o700))
	busy := must(c.claimWorkDir(ctx, "busy"))(t)
	defer busy.Close()
	expect := func(all bool, name string) {
		t.Helper()
		if removed := must(c.Collect(ctx, all))(t); len(removed) != 1 || removed[0].ID != ids[name] {
			t.Fatalf("removed %+v, want %s", removed, name)
		} else if got := idOf(c.Open(ctx, ids[name])); got == ids[name] {
			t.Errorf("%s is still there", name)
		}
	}
	expect(false, "idle")
	open.Close()
	expect(false, "open")
	expect(true, "default")
	if left := must(c.readDirNames(workDir))(t); !slices.Equal(left, []string{"busy"}) {
		t.Errorf("the fetches that are left: %q", left)
	}
	ok(t, os.WriteFile(box.Dir+"/record.json", []byte("{"), 0o600))
	if removed, err := c.Collect(ctx, true); err == nil || len(removed) > 0 {
		t.Errorf("with a damaged record: %v, %v", removed, err)
	}
	ok(t, os.RemoveAll(box.Dir))
	expect(false, "pinned")
}

func TestCollectTakesNothingFromThoseWhoOpen(t *testing.T) {
	c, workspace := newCache(t)
	var all sync.WaitGroup
	for _, name := range []string{"a", "a", "b"} {
		save(t, workspace+"/"+name, "same")
	}
	for _, name := range []string{"a", "a", "b"} {
		all.Go(func() {
			for range 30 {
				img, err := c.Open(t.Context(), workspace+"/"+name)
				if err == nil {
					err = img.writeTar(io.Discard)
					img.Close()
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
		all.Go(func() {
			for range 100 {
				if _, err := c.Collect(t.Context(), true); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func TestLinksMadeInsideDoNotLeaveTheWorkspace(t *testing.T) {
	c, workspace := newCache(t)
	home := c.Host.Home
	private, own := save(t, home+"/private.tar", "private"), save(t, workspace+"/own.tar", "own")
	for link, target := range map[string]string{
		"project/out.tar": "../private.tar", "project/up": home, "project/in.tar": "own.tar",
		"alias.tar": "private.tar", "via.tar": "project/out.tar", "same": ".",
	} {
		ok(t, os.Symlink(target, filepath.Join(home, link)))
	}
	for _, dir := range []string{"project/whole", "project/linked", "private"} {
		for _, e := range oci.Layout(oci.Of(oci.File("version", "own"))) {
			ok(t, os.MkdirAll(filepath.Dir(filepath.Join(home, dir, e.Name)), 0o700))
			ok(t, os.WriteFile(filepath.Join(home, dir, e.Name), []byte(e.Content), 0o600))
		}
	}
	ok(t, os.RemoveAll(workspace+"/linked/blobs"))
	ok(t, os.Symlink("../../private/blobs", workspace+"/linked/blobs"))
	for path, want := range map[string]string{
		"alias.tar": private, "project/in.tar": own, "same/project/own.tar": own, "project/whole": own,
		"project/out.tar": "escapes", "project/up/private.tar": "escapes", "project/linked": "escapes", "via.tar": "a link leads into",
	} {
		if got := idOf(c.Open(t.Context(), filepath.Join(home, path))); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}

func TestArchiveHoldsTheSameFiles(t *testing.T) {
	c, workspace := newCache(t)
	save(t, workspace+"/a", "1")
	first := must(c.Open(t.Context(), workspace+"/a"))(t)
	defer first.Close()
	ok(t, os.WriteFile(workspace+"/b", must(io.ReadAll(first.Archive()))(t), 0o600))
	second := must(c.Open(t.Context(), workspace+"/b"))(t)
	defer second.Close()
	if !bytes.Equal(must(io.ReadAll(first.Tar()))(t), must(io.ReadAll(second.Tar()))(t)) || !slices.Equal(second.Config.Env, []string{"PATH=/usr/bin:/bin"}) {
		t.Errorf("%+v differs from %+v", second, first)
	}
}

func TestNames(t *testing.T) {
	for ref, want := range map[string]bool{
		"/a": true, "./a": true, "..": true, "~/a": true, "a.tar": true, "out/a.tar.gz": true,
		"": false, "a/b": false, "a:1.tar": false, enginePrefix + "a.tar": false,
	} {
		if IsPath(ref) != want {
			t.Errorf("IsPath(%q) is not %v", ref, want)
		}
	}
	c, _ := newCache(t)
	for ref, want := range map[string]string{"": "paddock image build", "paddock-default": "paddock image build", "sha256:../x": "names no image", enginePrefix: "names no image"} {
		if got := idOf(c.Open(t.Context(), ref)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", ref, got, want)
		}
	}
}

func TestDefaultImageHasEveryAgent(t *testing.T) {
	_, rest, _ := strings.Cut(dockerfile, "for agent in ")
	checked, _, _ := strings.Cut(rest, ";")
	for _, profile := range agent.All() {
		if !slices.Contains(strings.Fields(checked), profile.Name) {
			t.Errorf("the build does not check %s", profile.Name)
		}
	}
}

func BenchmarkPinnedImage(b *testing.B) {
	c, workspace := newCache(b)
	save(b, workspace+"/a", "1")
	box := newBox(b, c, "box", workspace)
	must(c.ForSandbox(b.Context(), box, workspace+"/a"))(b).Close()
	for b.Loop() {
		must(c.ForSandbox(b.Context(), box, workspace+"/a"))(b).Close()
	}
}
