package replica

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// aside matches what is added to the name of the sandbox's version.
const aside = rules.ConflictMark + "*"

// A world is one project, with one directory on the host and one in a sandbox. Trees may be changed until the first sync.
type world struct {
	Trees              []Tree
	replica            *Replica
	t                  testing.TB
	server             *Server
	dir, host, sandbox string
	traffic            int
}

func newWorld(t testing.TB, covers ...layout.Cover) *world {
	t.Helper()
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	tree := Tree{Source: dir + "/host", Writable: true, Project: true, Covers: covers}
	w := &world{t: t, Trees: []Tree{tree}, dir: dir + "/id", host: tree.Source, sandbox: dir + "/copies/" + tree.Copy()}
	var err error
	for _, dir := range []string{w.host, w.dir, dir + "/copies"} {
		err = errors.Join(err, os.Mkdir(dir, 0o700))
	}
	if w.server, err = NewServer(dir + "/copies"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.stop)
	return w
}

func (w *world) hostEnd() *Replica {
	if w.replica == nil {
		w.replica = New(w.dir, w.Trees)
	}
	return w.replica
}

func (w *world) stop() {
	w.server.Close()
	w.hostEnd().Close()
}

// reconnect ends both ends, and makes new ones on the same files.
func (w *world) reconnect() {
	w.t.Helper()
	w.stop()
	w.replica = nil
	var err error
	if w.server, err = NewServer(filepath.Dir(w.sandbox)); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) dial() net.Conn {
	ours, theirs := net.Pipe()
	server := w.server
	go func() { _ = server.Serve(theirs); theirs.Close() }()
	return ours
}

type counted struct {
	net.Conn
	n *int
}

func (c counted) Read(b []byte) (int, error)  { n, err := c.Conn.Read(b); *c.n += n; return n, err }
func (c counted) Write(b []byte) (int, error) { *c.n += len(b); return c.Conn.Write(b) }

func (w *world) try(mode Mode) (Report, error) {
	w.traffic = 0
	return w.hostEnd().Sync(w.t.Context(), counted{w.dial(), &w.traffic}, mode)
}

// sync wants one note for each of the words.
func (w *world) sync(words ...string) Report {
	w.t.Helper()
	report, err := w.try(Both)
	if err != nil || !slices.EqualFunc(report.Notes, words, strings.Contains) {
		w.t.Fatalf("the sync said %q, %v; want %q", report.Notes, err, words)
	}
	return report
}

func (w *world) sh(dir, script string) string {
	w.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.test", "HOME=" + w.dir,
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func (w *world) want(dir, script, want string) {
	w.t.Helper()
	if got := w.sh(dir, script); got != want {
		w.t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

func repo(t *testing.T, covers ...layout.Cover) *world {
	t.Helper()
	t.Parallel()
	if _, err := exec.LookPath("git"); err != nil {
		lab.Skip(t, err.Error())
	}
	w := newWorld(t, covers...)
	w.sh(w.host, "git init -qb main; echo a >a; echo b >b; echo 'out/\n*.log' >.gitignore; git add .; git commit -qm one; git tag -am v v1; git branch old; git gc -q")
	return w
}

func TestCommitsComeBack(t *testing.T) {
	w := repo(t)
	w.sync()
	w.want(w.sandbox, "git status --short; git describe; git branch --list old", "v1 old")
	w.sh(w.sandbox, "echo more >>a; git rm -q b; ln -s a link; mkdir d; echo >d/x; chmod +x d/x; git add .; git commit -qm two; git branch -qD old; git gc -q")
	w.sh(w.host, "touch a; git status; git branch mine") // renews the index, and stages nothing
	w.sync()
	for _, dir := range []string{w.host, w.sandbox} {
		w.want(dir, "git status --short; git fsck --no-dangling; git log --format=%s; git branch --format='%(refname:short)'; test -x d/x", "two one main mine")
	}
	if report := w.sync(); report.Sent+report.Brought > 0 {
		t.Errorf("with no change: %+v", report)
	}
}

func TestRepackOnTheHostIsNotUndone(t *testing.T) {
	w := repo(t)
	w.sh(w.host, "echo c >c; git add c; git commit -qm two")
	w.sync()
	w.sh(w.host, "git gc -q")
	w.sync()
	w.sync()
	w.want(w.host, "git count-objects | cut -c1", "0")
	w.want(w.sandbox, "git fsck --no-dangling; git log --format=%s", "two one")
}

func TestPrunedObjectsReturnWithACommitThatNeedsThem(t *testing.T) {
	w := repo(t)
	w.sh(w.host, "git switch -q old; echo c >c; git add c; git commit -qm side; git switch -q main")
	w.sync()
	w.sh(w.host, "git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now")
	w.sh(w.sandbox, "git merge -q old")
	w.sync()
	w.want(w.host, "git fsck --no-dangling; git log --format=%s", "side one")
}

func TestBothSidesCommit(t *testing.T) {
	w := repo(t)
	w.sync()
	w.sh(w.host, "echo near >a; git commit -qam near")
	w.sh(w.sandbox, "echo far >a; git commit -qam far")
	w.sync("staged", "the branch main moved on both sides", "the sandbox changed a:")
	for _, dir := range []string{w.host, w.sandbox} {
		w.want(dir, "git log --format=%s main; git log --format=%s --branches='main"+aside+"'; cat a a"+aside+"; git diff HEAD", "near one far one near far")
	}
	w.sync()

	w.sh(w.host, "echo again >a")
	w.sh(w.sandbox, "echo later >a")
	w.sync("the sandbox changed a:")
	w.want(w.sandbox, "cat a; sort a"+aside, "again far later")
}

func TestIgnoredFilesStayUnlessTracked(t *testing.T) {
	w := repo(t)
	w.sh(w.host, "mkdir out; echo mine >out/x; echo >out/kept; echo mine >a.log; git add -f out/kept; git commit -qm kept; echo local >>.git/info/exclude; echo >local")
	w.sync()
	w.want(w.sandbox, "git status --short; ls . out", ".: a b out out: kept")
	w.sh(w.sandbox, "echo theirs >out/x; echo >out/junk; echo >out/forced; git add -f out/forced; git commit -qm forced")
	w.sync()
	w.want(w.host, "git status --short; ls out; cat out/x", "forced kept x mine")

	// A file that becomes ignored is not taken for removed.
	w.sh(w.host, "echo n >notes")
	w.sync()
	w.sh(w.sandbox, "echo notes >.gitignore; echo theirs >a.log")
	w.sync("the sandbox changed a.log:", "the sandbox changed out/x:")
	w.want(w.host, "cat notes a.log a.log"+aside, "n mine theirs")
}

func TestForcedFilesTravelWithASplitIndex(t *testing.T) {
	w := repo(t)
	w.Trees[0].Carries = NoBuilds
	// Splitting after the add leaves the name in the shared index alone.
	w.sh(w.host, "mkdir out; touch out/mine out/junk; git add -f out/mine; git update-index --split-index")
	w.sync()
	w.want(w.sandbox, "ls out; git status --short", "mine A out/mine")
	w.sh(w.sandbox, "touch out/theirs out/litter; git add -f out/theirs; git update-index --split-index")
	w.sync()
	w.want(w.host, "ls out; git status --short", "junk mine theirs A out/mine A out/theirs")
}

func TestGuardsHoldOnTheHost(t *testing.T) {
	w := repo(t, layout.Cover{Path: ".git/hooks", Guard: layout.Protect}, layout.Cover{Path: ".env", Guard: layout.Mask},
		layout.Cover{Path: "keys", Guard: layout.Mask})
	w.hostEnd().Secret = func(path string) bool { return strings.HasSuffix(path, ".pem") }
	w.sh(w.host, "rm -rf .git/hooks/*; mkdir -p keys .git/hooks; echo secret | tee .env keys/k deep.pem")
	w.sync()
	w.want(w.sandbox, "ls -d .env keys; grep -rl secret . || :", ".env keys")
	w.sh(w.sandbox, "echo x | tee .env keys/k .git/hooks/pre-commit deep.pem free; chmod 6755 free")
	w.sync(".env is guarded", "pre-commit is guarded", "deep.pem was not copied in", "keys/k is guarded")
	w.want(w.host, "cat .env keys/k deep.pem free; ls .git/hooks; test ! -u free", "secret secret secret x")
}

func TestOnlyDependenciesAndBuildsStayBehind(t *testing.T) {
	w := repo(t)
	w.Trees[0].Carries = NoBuilds
	w.sh(w.host, `mkdir -p out data src/build .venv; echo data >>.gitignore; echo '*' >.venv/.gitignore
		touch out/mine out/kept data/mine src/build/mine .venv/mine mine.log; git add -f out/kept`)
	w.sync()
	w.want(w.sandbox, "find . -name 'mine*' -o -name kept | sort", "./data/mine ./mine.log ./out/kept ./src/build/mine")
	w.sh(w.sandbox, "touch out/theirs data/theirs src/build/theirs theirs.log")
	w.sync()
	w.want(w.host, "find . -name 'theirs*' | sort", "./data/theirs ./src/build/theirs ./theirs.log")
}

func TestAMachineCarriesBuildsThatAreNotItsOwn(t *testing.T) {
	w := repo(t)
	w.Trees[0].Carries, w.Trees[0].Own = NoDependencies, []string{"target"}
	w.sh(w.host, "echo target >>.gitignore; echo node_modules >>.gitignore")
	w.sync()
	w.sh(w.sandbox, "mkdir out target node_modules; touch out/made target/made node_modules/made")
	w.sync()
	w.want(w.host, "ls */made", "out/made")
}

func TestDirTakesThePlaceOfSource(t *testing.T) {
	w := newWorld(t)
	w.Trees[0].Dir = w.host + "-copy"
	w.sh(w.host, "echo real >a; mkdir ../host-copy; echo copy >../host-copy/a")
	w.sync()
	w.want(w.sandbox, "cat a; echo new | tee a b", "copy new")
	w.sync()
	w.want(w.host, "cat * ../host-copy/*", "real new new")
}

func TestARepackedStoreIsNeverWithoutItsObjects(t *testing.T) {
	gone, written := version{}, version{kind: kindFile}
	changes := map[string]change{}
	for path, to := range map[string]version{"ab": gone, "ab/loose": gone, "pack/new": written, "was": written, "was/dir": gone} {
		changes[path] = change{path: path, to: to}
	}
	var order []string
	for _, c := range (scope{}).inOrder(changes, true) {
		order = append(order, c.path)
	}
	if want := []string{"was/dir", "pack/new", "was", "ab/loose", "ab"}; !slices.Equal(order, want) {
		t.Errorf("the order is %q, want %q", order, want)
	}
}

func TestNoLinkIsFollowed(t *testing.T) {
	w := repo(t)
	w.sh(w.host, "mkdir ../outside d; echo safe >../outside/f; ln ../outside/f hard; ln -s ../outside soft")
	w.sync()
	w.sh(w.host, "rmdir d; ln -s ../outside d")
	w.sh(w.sandbox, "echo x >d/f; echo x >hard; rm soft; mkdir soft; echo x >soft/f")
	w.sync("the sandbox changed d:")
	w.want(w.host, "ls ../outside; cat ../outside/f hard soft/f d"+aside+"/f", "f safe x x x")
}

func TestWhatCannotComeBackIsCounted(t *testing.T) {
	w := repo(t)
	w.sync()
	w.sh(w.sandbox, "git commit -qm two --allow-empty")
	w.sh(w.host, "touch .git/refs/heads/main.lock")
	if report := w.sync("main has not come back"); report.Left != 1 {
		t.Errorf("%+v", report)
	}
	if report, err := w.try(Both | Background); err != nil || len(report.Notes) > 0 {
		t.Errorf("in the middle of a command: %+v, %v", report, err)
	}
	w.sh(w.host, "rm .git/refs/heads/main.lock")
	if report := w.sync(); report.Left != 0 || report.Brought != 1 {
		t.Errorf("%+v", report)
	}
}

func TestOnlyDifferencesTravel(t *testing.T) {
	w := newWorld(t)
	for i := range 2000 {
		_ = os.WriteFile(fmt.Sprint(w.host, "/", i), make([]byte, 1000), 0o644)
	}
	w.sync()
	all := w.traffic
	w.sh(w.sandbox, "echo >1")
	w.sh(w.host, "echo >2")
	if report := w.sync(); report.Sent != 1 || report.Brought != 1 || w.traffic > all/200 {
		t.Errorf("%+v in %d bytes, after %d", report, w.traffic, all)
	}
}

func TestOneFileAndReadOnlyTrees(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "mkdir ro; echo 1 | tee one other ro/f")
	w.Trees = []Tree{{Source: w.host + "/one", IsFile: true, Writable: true}, {Source: w.host + "/ro"}}
	one, ro := filepath.Dir(w.sandbox)+"/"+w.Trees[0].name(), filepath.Dir(w.sandbox)+"/"+w.Trees[1].Copy()
	w.sync()
	w.want(one, "ls; echo 2 | tee one other", "one 2")
	w.sh(ro, "echo 2 >f")
	w.sync()
	w.want(w.host, "cat one other ro/f; echo 3 >ro/f", "2 1 1")
	w.sync()
	w.want(ro, "cat f", "3")
}

// contents returns what is at each path.
func contents(dir string) map[string]string {
	found := map[string]string{}
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, _ error) error {
		if target, err := os.Readlink(path); err == nil {
			found[path[len(dir):]] = target
		} else if data, err := os.ReadFile(path); err == nil {
			found[path[len(dir):]] = string(data)
		}
		return nil
	})
	return found
}

// Whatever the two sides do, all that either wrote since the last sync is on the host after the next, and then they are equal and at rest.
func TestNoWorkIsLost(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { loseNoWork(t, seed) })
	}
}

func loseNoWork(t *testing.T, seed uint64) {
	w, random, serial := newWorld(t), rand.New(rand.NewPCG(seed, 0)), 0
	w.sync()
	for range 6 {
		first, sides := serial, []string{w.host, w.sandbox}
		if seed%4 == 0 {
			sides = sides[random.IntN(2):][:1]
		}
		for range 6 {
			path := sides[random.IntN(len(sides))]
			for range 1 + random.IntN(3) {
				if info, err := os.Lstat(path); err != nil || !info.IsDir() {
					_, _ = os.Remove(path), os.Mkdir(path, 0o755)
				}
				path += "/" + string("ab"[random.IntN(2)])
			}
			serial++
			switch _ = os.RemoveAll(path); random.IntN(4) {
			case 0:
				_ = os.Symlink(fmt.Sprint(serial), path)
			case 1, 2:
				_ = os.WriteFile(path, fmt.Append(nil, serial), 0o644)
			}
		}
		written := slices.Concat(slices.Collect(maps.Values(contents(w.host))), slices.Collect(maps.Values(contents(w.sandbox))))
		if seed%5 == 0 {
			w.reconnect()
		}
		report, err := w.try(Both)
		kept := slices.Collect(maps.Values(contents(w.host)))
		for _, content := range written {
			var n int
			if _, _ = fmt.Sscan(content, &n); n > first && !slices.Contains(kept, content) {
				t.Fatalf("seed %d: %s was lost: %+v, %v", seed, content, report, err)
			}
		}
		if err != nil || report.Left > 0 || !maps.Equal(contents(w.host), contents(w.sandbox)) {
			t.Fatalf("seed %d: %v against %v: %+v, %v", seed, contents(w.host), contents(w.sandbox), report, err)
		}
		if again := w.sync(); again.Sent+again.Brought > 0 {
			t.Fatalf("seed %d: not at rest: %+v", seed, again)
		}
	}
}

type script struct {
	io.Reader
	io.Writer
}

func (script) Close() error { return nil }

// The input is all that a hostile sandbox says.
func FuzzHostileSandbox(f *testing.F) {
	for _, paths := range [][]string{{"x"}, {"out", "out/f"}, {"hooks", "hooks/h"}, {"../outside/f"}, {".env"}, {".git", ".git/refs", ".git/refs/a"}} {
		var said strings.Builder
		w := newWire(nil, &said)
		w.putBytes([]byte{protocol, 0, 1})
		for i, path := range paths {
			k := kindDir
			if i == len(paths)-1 {
				k = kindFile
			}
			w.putVersion(version{kind: k})
			w.putText(path)
		}
		w.putBytes([]byte{0, 1, 'x', 0, 0, 0, 0, 0, 0, 0, 0})
		_ = w.flush()
		f.Add(said.String())
	}
	f.Fuzz(func(t *testing.T, said string) {
		w := newWorld(t, layout.Cover{Path: "hooks", Guard: layout.Protect}, layout.Cover{Path: ".env", Guard: layout.Mask})
		outside := filepath.Dir(w.host) + "/outside"
		_, _ = os.Mkdir(outside, 0o755), os.Mkdir(w.host+"/hooks", 0o755)
		_, _ = os.Symlink(outside, w.host+"/out"), os.WriteFile(w.host+"/.env", []byte("a secret"), 0o600)
		var sent strings.Builder
		report, _ := w.hostEnd().Sync(t.Context(), script{strings.NewReader(said), &sent}, Both)
		hooks, err := os.Lstat(w.host + "/hooks")
		if err != nil || !hooks.IsDir() || len(contents(outside))+len(contents(w.host+"/hooks")) > 0 || contents(w.host)["/.env"] != "a secret" ||
			strings.Contains(sent.String(), "a secret") || strings.Contains(strings.Join(report.Notes, ""), "\x1b") {
			t.Errorf("the host has %v, and said %q", contents(filepath.Dir(w.host)), report.Notes)
		}
	})
}
