package reftable

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// newGitDir holds a git that knows reftable. .ci/install puts it there.
const newGitDir = "/opt/paddock-ci/git/bin"

type testRepo struct {
	*testing.T
	dir      string
	hashSize int
}

func newRepo(t *testing.T, hashSize int) *testRepo {
	if _, err := os.Stat(newGitDir + "/git"); err != nil {
		lab.Skip(t, "no git with reftable: run .ci/install")
	}
	r := &testRepo{t, t.TempDir(), hashSize}
	format := "sha1"
	if hashSize == 32 {
		format = "sha256"
	}
	r.sh("git init -qb main --ref-format=reftable --object-format=" + format + `
		echo 0 >f; git add f; git commit -qm first; git tag -am tag v1
		for i in 1 2 3; do echo $i >f; git stash -q; done; git stash drop -q stash@{1}`)
	return r
}

func (r *testRepo) sh(script string) string {
	r.Helper()
	cmd := exec.CommandContext(r.Context(), "sh", "-ec", script)
	cmd.Dir = r.dir
	cmd.Env = []string{
		"PATH=" + newGitDir + ":" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=A B", "GIT_COMMITTER_NAME=A B",
		"EMAIL=a@example.com", "GIT_AUTHOR_DATE=1700000000 -0230", "GIT_COMMITTER_DATE=1700000000 -0230",
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s\n%v: %s", script, err, out)
	}
	return string(out)
}

func (r *testRepo) read() *Stack {
	r.Helper()
	s, err := Read(func(name string) ([]byte, error) { return os.ReadFile(r.dir + "/.git/reftable/" + name) }, r.hashSize)
	if err != nil {
		r.Fatal(err)
	}
	return s
}

func (r *testRepo) update(s *Stack, updates ...Update) {
	r.Helper()
	files := memoryDir{}
	files.update(r, s, updates)
	for name, data := range files {
		if err := os.WriteFile(r.dir+"/.git/reftable/"+name, data, 0o600); err != nil {
			r.Fatal(err)
		}
	}
}

// wantGitAgrees has git check the stack and turn a copy into files, which must hold the same refs and logs as want.
func (r *testRepo) wantGitAgrees(want *Stack) {
	r.Helper()
	refs := map[string]string{"HEAD": SymrefPrefix + strings.TrimSpace(r.sh("git refs verify; git symbolic-ref HEAD"))}
	for line := range strings.Lines(r.sh("git for-each-ref --format='%(refname) %(objectname)' --include-root-refs")) {
		name, hash, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name != "HEAD" {
			refs[name] = hash
		}
	}
	logs := map[string][]string{}
	for line := range strings.Lines(r.sh("rm -rf c; cp -r .git c; git --git-dir=c refs migrate --ref-format=files; cd c/logs; grep -r ''")) {
		name, entry, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		logs[name] = append(logs[name], entry)
	}
	if diff := cmp.Diff(refs, want.Refs) + cmp.Diff(logs, want.Logs); diff != "" {
		r.Errorf("git (-) and the stack (+) differ:\n%s", diff)
	}
}

type memoryDir map[string][]byte

func (d memoryDir) open(name string) ([]byte, error) {
	if data, ok := d[name]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (d memoryDir) update(t testing.TB, s *Stack, updates []Update) {
	t.Helper()
	added, err := s.Append(updates)
	if err != nil {
		t.Fatal(err)
	}
	d[added.Name], d[ListName] = added.Table, added.List
	for _, name := range added.Obsolete {
		delete(d, name)
	}
}

func lineFor(hash string, n int) string {
	return fmt.Sprintf("%s %s C D <c@example.com> %d +0545\tstep %d", strings.Repeat("0", len(hash)), hash, 1700000000+n, n)
}

func TestReadAgreesWithGit(t *testing.T) {
	t.Parallel()
	for _, hashSize := range []int{20, 32} {
		r := newRepo(t, hashSize)
		// So many refs take several blocks of each kind, and indexes.
		r.sh("seq -f 'create refs/heads/b%g HEAD' 600 | git update-ref -m many --stdin; git branch -qD b7; git branch -m b8 moved")
		s := r.read()
		r.wantGitAgrees(s)
		if s.Peeled["refs/tags/v1"] != s.Refs["refs/heads/main"] || len(s.Logs["refs/stash"]) != 2 {
			t.Errorf("the peeled tags are %q, and the stash is %q", s.Peeled, s.Logs["refs/stash"])
		}
	}
}

func TestGitReadsWhatIsAppended(t *testing.T) {
	t.Parallel()
	for _, hashSize := range []int{20, 32} {
		r := newRepo(t, hashSize)
		r.sh("git branch gone")
		s := r.read()
		commit, stash := s.Refs["refs/heads/main"], s.Logs["refs/stash"][:1]
		updates := []Update{
			{Name: "HEAD", Value: SymrefPrefix + "refs/heads/b1"},
			{Name: "refs/heads/gone", Delete: true},
			{Name: "refs/tags/v2", Value: s.Refs["refs/tags/v1"], Peeled: commit},
			{Name: "refs/stash", Value: strings.Fields(stash[0])[1], Log: stash, ReplaceLog: true},
		}
		for i := range 400 {
			updates = append(updates, Update{Name: fmt.Sprint("refs/heads/b", i), Value: commit, Log: []string{lineFor(commit, i), lineFor(commit, i+1)}})
		}
		r.update(s, updates...)
		r.update(r.read(), Update{Name: "HEAD", Log: []string{lineFor(commit, 7)}}) // a table of logs alone
		r.wantGitAgrees(r.read())
		got := r.sh("git rev-parse b399 v2^{}; git stash list | wc -l; git log -g -1 --date=raw --format='%gd %gs'; git branch --list gone")
		if want := commit + "\n" + commit + "\n1\nHEAD@{1700000007 +0545} step 7\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		r.sh("git stash pop -q; git commit -qam more; git pack-refs")
		r.wantGitAgrees(r.read())
	}
}

func TestGitReadsFreshAndMergedStacks(t *testing.T) {
	t.Parallel()
	r := newRepo(t, 20)
	commit := r.read().Refs["refs/heads/main"]
	r.update(Empty(20), Update{Name: "HEAD", Value: SymrefPrefix + "refs/heads/a"})
	for i := range compactAt + 2 {
		r.update(r.read(), Update{Name: "refs/heads/a", Value: commit, Log: []string{lineFor(commit, i)}})
	}
	s := r.read()
	if len(s.tables) > 5 || len(s.Refs) != 2 || len(s.Logs["refs/heads/a"]) != compactAt+2 {
		t.Errorf("%d tables hold %q and %q", len(s.tables), s.Refs, s.Logs)
	}
	r.wantGitAgrees(s)
}

func TestRandomUpdatesMatchAModel(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	dir, s := memoryDir{}, Empty(20)
	refs, logs := map[string]string{}, map[string][]string{}
	for step := range 3 * compactAt {
		var updates []Update
		for range random.IntN(5) {
			hash := fmt.Sprintf("%040x", random.Uint64())
			u := Update{Name: fmt.Sprint("refs/", random.IntN(6)), Value: hash, Delete: random.IntN(8) == 0, ReplaceLog: random.IntN(8) == 0}
			for i := range 1 + random.IntN(3) {
				u.Log = append(u.Log, lineFor(hash, i))
			}
			updates = append(updates, u)
			if u.Delete || u.ReplaceLog {
				delete(refs, u.Name)
				delete(logs, u.Name)
			}
			if !u.Delete {
				refs[u.Name], logs[u.Name] = hash, append(logs[u.Name], u.Log...)
			}
		}
		dir.update(t, s, updates)
		var err error
		s, err = Read(dir.open, 20)
		if err != nil {
			t.Fatal(err)
		}
		if !maps.Equal(s.Refs, refs) || !maps.EqualFunc(s.Logs, logs, slices.Equal) || len(dir) != len(s.tables)+1 {
			t.Fatalf("step %d: got %q and %q, want %q and %q", step, s.Refs, s.Logs, refs, logs)
		}
	}
}

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	hash := strings.Repeat("a", 40)
	good, err := Empty(20).Append([]Update{{Name: "a", Value: hash, Log: []string{lineFor(hash, 0) + strings.Repeat("x", blockSize)}}})
	if err != nil {
		t.Fatal(err)
	}
	for _, u := range []Update{
		{Name: "a\x00", Value: hash}, {Name: strings.Repeat("a", blockSize), Value: hash}, {Name: "a", Value: "abc"},
		{Name: "a", Log: []string{"junk"}}, {Name: "a", Log: []string{lineFor(hash, 0) + "\nmore"}},
	} {
		if _, err := Empty(20).Append([]Update{u}); err == nil {
			t.Errorf("%+v is accepted", u)
		}
	}
	for _, c := range []struct {
		name     string
		table    []byte
		hashSize int
		ok       bool
	}{
		{"a.ref", good.Table, 20, true},
		{"../a.ref", good.Table, 20, false},
		{"a.ref", good.Table, 32, false},
		{"a.ref", good.Table[:len(good.Table)-1], 20, false},
	} {
		if _, err := Read(memoryDir{ListName: []byte(c.name), c.name: c.table}.open, c.hashSize); (err == nil) != c.ok {
			t.Errorf("%s of %d bytes, with a hash of %d: %v", c.name, len(c.table), c.hashSize, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	hash := strings.Repeat("a", 40)
	seed, err := Empty(20).Append([]Update{
		{Name: "HEAD", Value: "ref: refs/a"}, {Name: "refs/a", Value: hash, Peeled: hash, Log: []string{lineFor(hash, 0)}}, {Name: "refs/b", Delete: true},
	})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Table)
	f.Fuzz(func(t *testing.T, table []byte) {
		s, err := Read(memoryDir{ListName: []byte("a.ref\n"), "a.ref": table}.open, 20)
		if err != nil {
			return
		}
		for name, value := range s.Refs {
			if name == "" || len(value) != len(hash) && !strings.HasPrefix(value, SymrefPrefix) {
				t.Errorf("%q is %q", name, value)
			}
		}
		for _, lines := range s.Logs {
			if strings.ContainsAny(strings.Join(lines, ""), "\n\x00") {
				t.Errorf("a log has the lines %q", lines)
			}
		}
	})
}
