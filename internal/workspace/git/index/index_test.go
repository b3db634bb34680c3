package index

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

type testRepo struct {
	testing.TB
	dir      string
	hashSize int
}

// newRepo makes a repository whose names have every length of padding, and sort differently as paths and as trees.
func newRepo(t testing.TB, hashSize int) *testRepo {
	r := &testRepo{t, t.TempDir(), hashSize}
	format := "sha1"
	if hashSize == 32 {
		format = "sha256"
	}
	r.sh("git init -qb main --object-format=" + format + `; long=$(printf %0200d 0); mkdir -p d/e d.x many $long
		for f in a ab abc abcd abcde abcdef abcdefg abcdefgh d/f d/e/f d.x/f d0 $long/f $(seq -f many/%g 200); do echo $f >$f; done
		chmod +x abc; ln -s a link; git add .; git commit -qm first`)
	return r
}

func (r *testRepo) sh(script string) string {
	r.Helper()
	cmd := exec.CommandContext(r.Context(), "sh", "-ec", script)
	cmd.Dir = r.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.com"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s\n%v: %s", script, err, out)
	}
	return string(out)
}

func (r *testRepo) read() (*Index, []byte) {
	r.Helper()
	data, err := os.ReadFile(r.dir + "/.git/index")
	if err != nil {
		r.Fatal(err)
	}
	x, err := Parse(data, r.hashSize, func(hash string) ([]byte, error) { return os.ReadFile(r.dir + "/.git/sharedindex." + hash) })
	if err != nil {
		r.Fatal(err)
	}
	return x, data
}

func (r *testRepo) write(data []byte) {
	r.Helper()
	if err := os.WriteFile(r.dir+"/.git/index", data, 0o600); err != nil {
		r.Fatal(err)
	}
}

const (
	conflict = `git switch -qc other; echo 1 >d/f; git commit -qam 1; git switch -q main; echo 2 >d/f; git commit -qam 2
		git merge other || true; `
	split = `git config splitIndex.maxPercentChange 100; git update-index --split-index
		for f in $(seq -f many/%g 150); do echo x >>$f; done; git rm -q ab many/199; touch b z; git add .`
)

func TestLayoutsSurviveARoundTrip(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		hashSize int
		script   string
	}{
		"plain":     {20, ""},
		"flags":     {20, "git update-index --skip-worktree a; git update-index --assume-unchanged ab; touch d/new; git add -N d/new"},
		"version 4": {32, "git update-index --index-version 4"},
		"conflict":  {20, conflict},
		"resolved":  {32, conflict + "git add d/f"},
		"split":     {20, split},
		"split 4":   {32, "git update-index --index-version 4;" + split},
		"sparse":    {20, "git sparse-checkout set --sparse-index d/e"},
		"caches":    {20, "git config index.threads 2; git config index.recordOffsetTable true; git update-index --untracked-cache; git status"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRepo(t, c.hashSize)
			r.sh(c.script)
			x, _ := r.read()
			got := ""
			for _, e := range x.Entries {
				got += fmt.Sprintf("%06o %x %d\t%s\n", e.Mode, e.Hash, e.Stage, e.Name)
			}
			if want := r.sh("git ls-files --sparse --stage"); got != want {
				t.Fatalf("got\n%s\nwant\n%s", got, want)
			}
			const show = `git ls-files --sparse -v --stage --debug | sed 's/flags:.*//'; git ls-files --resolve-undo
				git --no-optional-locks status --porcelain=2; git fsck --no-dangling; git write-tree || true`
			want := r.sh(show)
			for _, data := range [][]byte{x.Encode(), x.EncodeWithTrees(x.HasTree)} {
				r.write(data)
				if got := r.sh(show); got != want {
					t.Errorf("git now shows\n%s\nwant\n%s", got, want)
				}
			}
		})
	}
}

func TestCacheTreeIsGitsOwn(t *testing.T) {
	t.Parallel()
	for _, script := range []string{"", "echo x >d/e/f; git add d", "git sparse-checkout set --sparse-index d/e; git write-tree"} {
		r := newRepo(t, 20)
		r.sh(script)
		x, want := r.read()
		if got := x.EncodeWithTrees(x.HasTree); !bytes.Equal(got, want) {
			t.Errorf("after %q, the index differs from git's", script)
		}
		if bytes.Contains(x.Encode(), []byte("TREE")) {
			t.Error("Encode passes on a cache tree")
		}
	}
}

func TestStatOfAgreesWithGit(t *testing.T) {
	t.Parallel()
	r := newRepo(t, 20)
	x, _ := r.read()
	var st unix.Stat_t
	if err := unix.Lstat(r.dir+"/d/f", &st); err != nil {
		t.Fatal(err)
	}
	i, found := slices.BinarySearchFunc(x.Entries, Entry{Name: "d/f"}, Compare)
	if !found || x.Entries[i].Stat != StatOf(&st) {
		t.Errorf("got %+v, want %+v", StatOf(&st), x.Entries[i])
	}
	if _, found := slices.BinarySearchFunc(x.Entries, Entry{Name: "d"}, Compare); found {
		t.Error("a directory was found")
	}
}

func fileEntry(name string, stage uint8) Entry {
	return Entry{Name: name, Hash: strings.Repeat("h", 20), Mode: ModeFile, Stage: stage}
}

func TestParseRefuses(t *testing.T) {
	t.Parallel()
	file := func(entries ...Entry) []byte { return (&Index{HashSize: 20, Entries: entries}).Encode() }
	good := file(fileEntry("a", 0))
	// These have the zero trailer of index.skipHash.
	extended := func(name, content string) []byte {
		return append(appendExtension(slices.Clone(good[:len(good)-20]), name, []byte(content)), make([]byte, 20)...)
	}
	dir := Entry{Name: "a/", Hash: strings.Repeat("h", 20), Mode: ModeDir, SkipWorktree: true}
	for name, c := range map[string]struct{ refused, allowed []byte }{
		"checksum":        {bytes.Replace(good, []byte("hh"), []byte("xx"), 1), good},
		"extension":       {extended("abcd", ""), extended("ABCD", "x")},
		"order":           {file(fileEntry("b", 0), fileEntry("a", 0)), file(fileEntry("a", 0), fileEntry("b", 0))},
		"stages":          {file(fileEntry("a", 0), fileEntry("a", 1)), file(fileEntry("a", 1), fileEntry("a", 2))},
		"sparse":          {file(dir, fileEntry("a/b", 0)), file(dir, fileEntry("b", 0))},
		"NUL in a name":   {file(fileEntry("a\x00b", 0)), good},
		"long name":       {file(fileEntry(strings.Repeat("a", MaxName+1), 0)), file(fileEntry(strings.Repeat("a", MaxName), 0))},
		"no shared index": {extended("link", strings.Repeat("h", 20)), extended("link", strings.Repeat("\x00", 20))},
	} {
		if _, err := Parse(c.refused, 20, nil); err == nil {
			t.Errorf("%s: the bad index is accepted", name)
		}
		if _, err := Parse(c.allowed, 20, nil); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, kept := range map[string]bool{"a": true, "../a": false} {
		x, err := Parse(extended("REUC", name+"\x000\x000\x000\x00"), 20, nil)
		if err != nil || (x.ResolveUndo != "") != kept {
			t.Errorf("resolve-undo of %s: %+v, %v", name, x, err)
		}
	}
}

func TestSafeName(t *testing.T) {
	t.Parallel()
	for want, names := range map[bool][]string{
		true: {"a", "a/b/", ".gitignore", "a.git/b", "git", "...", "a..b", `a\b`, "git~2", "é/.github", "\xff"},
		false: {
			"", "/", "/a", "a//b", "a//", ".", "a/../b", "a\x00", ".git", "a/.GIT/b", ".git. ", ".git::$INDEX_ALLOCATION/x", "GIT~1/x",
			".g\u200cit", "\ufeff.git", ".g\u0131t", `a\.git\b`, `..\a`,
		},
	} {
		for _, name := range names {
			if SafeName(name) != want {
				t.Errorf("%q: want %v", name, want)
			}
		}
	}
}

func largeIndex(version, size int) *Index {
	x := &Index{HashSize: 20, Version: version}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range size {
		e := fileEntry(fmt.Sprintf("src/%03d/%05d/%06d%s", i/1000, i/10, i, strings.Repeat("x", random.IntN(20))), 0)
		e.SkipWorktree, e.Stat.Ino = random.IntN(9) == 0, random.Uint32()
		x.Entries = append(x.Entries, e)
	}
	return x
}

func TestParseAllocatesLittle(t *testing.T) {
	for _, version := range []int{3, 4} {
		x := largeIndex(version, 20_000)
		data := x.Encode()
		allocations := testing.AllocsPerRun(1, func() {
			got, err := Parse(data, 20, nil)
			if err != nil || !slices.Equal(got.Entries, x.Entries) {
				t.Fatalf("version %d came back changed: %v", version, err)
			}
		})
		if allocations > 50 {
			t.Errorf("version %d took %v allocations", version, allocations)
		}
	}
}

func BenchmarkLargeIndex(b *testing.B) {
	x := largeIndex(3, 110_000)
	data := x.Encode()
	b.Run("Parse", func(b *testing.B) {
		for b.Loop() {
			if _, err := Parse(data, 20, nil); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("EncodeWithTrees", func(b *testing.B) {
		for b.Loop() {
			x.EncodeWithTrees(func(string) bool { return true })
		}
	})
}

func FuzzParse(f *testing.F) {
	r := newRepo(f, 20)
	for _, script := range []string{"git rm -qr many; git commit -qm less", conflict + "git add d/f", "git update-index --index-version 4", "git update-index --split-index; git rm -q a"} {
		r.sh(script)
		_, data := r.read()
		f.Add(data[:len(data)-20])
	}
	shared := func(hash string) ([]byte, error) { return os.ReadFile(r.dir + "/.git/sharedindex." + hash) }
	f.Fuzz(func(t *testing.T, body []byte) {
		x, err := Parse(slices.Concat(body, make([]byte, 20)), 20, shared)
		if err != nil {
			return
		}
		again, err := Parse(x.EncodeWithTrees(x.HasTree), 20, nil)
		if err != nil || !slices.Equal(again.Entries, x.Entries) || again.ResolveUndo != x.ResolveUndo {
			t.Errorf("%+v came back as %+v, %v", x, again, err)
		}
	})
}
