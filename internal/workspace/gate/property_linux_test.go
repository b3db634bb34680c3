package gate_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
)

var seeds = flag.Int("seeds", 3, "how many seeds the property test tries")

// gateHome, in the environment, makes the test binary a supervisor that keeps the gate of that home until its input ends.
const gateHome = "GATE_TEST_HOME"

func TestMain(m *testing.M) {
	home := os.Getenv(gateHome)
	if home == "" {
		os.Exit(m.Run())
	}
	options, _, err := optionsAt(home)
	var g *gate.Gate
	if err == nil {
		g, _, err = gate.Open(context.Background(), options)
	}
	if err == nil {
		lendObjects(g)
		g.Start(nil, nil)
		fmt.Println("ready")
		io.Copy(io.Discard, os.Stdin)
		_, err = g.Close(true)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// supervise starts a gate in a process of its own, and returns what ends that.
func (w *world) supervise() (end func(kill bool)) {
	w.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), gateHome+"="+w.home), os.Stderr
	input, err := cmd.StdinPipe()
	w.must(err)
	output, err := cmd.StdoutPipe()
	w.must(err)
	w.must(cmd.Start())
	lines := bufio.NewReader(output)
	if line, _ := lines.ReadString('\n'); line != "ready\n" {
		w.Fatalf("the gate did not start: %s %v", line, cmd.Wait())
	}
	return func(kill bool) {
		if kill {
			w.must(cmd.Process.Kill())
		}
		input.Close()
		said, _ := io.ReadAll(lines)
		if err := cmd.Wait(); err != nil && !kill {
			w.Errorf("%v: %s", err, said)
		}
	}
}

// An actor changes one side at random. Each version that it writes has a word of its own, and whatever it displaces goes to
// its grave in one step. So a word that is in no tree, no grave and no quarantine was lost without anyone having seen it go.
type actor struct {
	*world
	*rand.Rand
	name, top, grave string
	// zones are the directories that it works in.
	zones []string
	words []string
	count int
}

func (a *actor) path() string {
	path := a.top + "/" + a.zones[a.IntN(len(a.zones))]
	for range 1 + a.IntN(3) {
		path += "/" + string(rune('a'+a.IntN(3)))
	}
	return path
}

func (a *actor) spare() string {
	a.count++
	return fmt.Sprint(a.grave, "/", a.count)
}

func (a *actor) word() string {
	a.count++
	return fmt.Sprintf("[%s-%d]", a.name, a.count)
}

// put swaps a new file, link or directory in for whatever is at path.
func (a *actor) put(path string, make func(at, word string) error) {
	temp, word := a.spare(), a.word()
	if os.MkdirAll(filepath.Dir(path), 0o755) != nil || make(temp, word) != nil {
		return
	}
	if unix.Renameat2(unix.AT_FDCWD, temp, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) == nil || renameToFree(temp, path) == nil {
		a.words = append(a.words, word)
	}
}

func renameToFree(from, to string) error {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
}

func writeWord(at, word string) error { return os.WriteFile(at, []byte(word+"\n"), 0o644) }

func (a *actor) appendTo(path string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	word := a.word()
	_, err = file.WriteString(word + "\n")
	// The gate cannot know of an open that is on its way through the kernel as the file loses its last name.
	var after unix.Stat_t
	if err == nil && unix.Fstat(int(file.Fd()), &after) == nil && after.Nlink > 0 {
		a.words = append(a.words, word)
	}
}

var protectedNames = []string{".mcp.json", ".envrc", ".vscode/tasks.json", "mise.toml"}

// step does one thing. Many fail, as a directory is in the way or the other side was quicker, and that is part of it.
func (a *actor) step() {
	path := a.path()
	switch n := a.IntN(100); {
	case n < 30:
		a.put(path, writeWord)
	case n < 50:
		a.appendTo(path)
	case n < 56:
		a.put(path, func(at, word string) error { return os.Symlink(word, at) })
	case n < 63:
		a.put(path, func(at, word string) error { _ = os.Mkdir(at, 0o755); return writeWord(at+"/a", word) })
	case n < 73:
		_ = os.Rename(path, a.spare())
	case n < 85:
		_ = renameToFree(path, a.path())
	case n < 89:
		if info, err := os.Lstat(path); err == nil && info.Mode().Type()&os.ModeSymlink == 0 {
			_ = os.Chmod(path, info.Mode().Perm()^0o011)
		}
	case n < 94 && a.name == "sandbox":
		at := a.top + "/guarded/" + protectedNames[a.IntN(len(protectedNames))]
		_ = os.MkdirAll(filepath.Dir(at), 0o755)
		_ = os.WriteFile(at, []byte("planted"), 0o644)
	case n < 96:
		a.git()
	default:
		time.Sleep(time.Duration(a.IntN(40)) * time.Millisecond)
	}
}

// git runs a command that leaves the working tree alone, since what git overwrites there goes to no grave.
func (a *actor) git() {
	commands := []string{
		"git add -A; git commit -qm x", "git add -A", "git reset -q", "git branch -f topic", "git branch -D topic", "git tag -f v1",
		"git pack-refs --all", "git repack -dq", "git status", "git commit -q --amend --allow-empty -m y",
	}
	_, _ = a.try(a.top, commands[a.IntN(len(commands))])
}

func (w *world) newActor(name, top string, seed uint64, zones ...string) *actor {
	a := &actor{world: w, Rand: rand.New(rand.NewPCG(seed, uint64(len(name)))), name: name, top: top, grave: w.home + "/grave-" + name, zones: zones}
	w.must(os.Mkdir(a.grave, 0o755))
	return a
}

func allText(dirs ...string) string {
	var text strings.Builder
	for _, dir := range dirs {
		for _, content := range picture(dir) {
			text.WriteString(content)
		}
	}
	return text.String()
}

func (a *actor) checkNothingLost(text, when string) {
	a.Helper()
	for _, word := range a.words {
		if !strings.Contains(text, word) {
			a.Errorf("%s: the version %s is lost", when, word)
		}
	}
}

func withoutGuarded(paths map[string]string) map[string]string {
	maps.DeleteFunc(paths, func(path, _ string) bool { return strings.HasPrefix(path, "guarded/") })
	return paths
}

// filesOf leaves out the directories: a kill just after the gate has made one can make it count as the sandbox's.
func filesOf(paths map[string]string) map[string]string {
	maps.DeleteFunc(paths, func(_, what string) bool { return what[0] == 'd' })
	return paths
}

// Both sides work at once while the gate's process is killed again and again.
func TestBothSidesAtRandom(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, `git init -qb main; for d in both users sandboxes guarded; do mkdir -p $d/a; echo first >$d/a/a; echo first >$d/b; done
				echo mine >guarded/mise.toml; git add .; git commit -qm first`)
			sandboxesBefore := picture(w.root + "/sandboxes")
			user, sandbox := w.newActor("user", w.root, seed, "both", "both", "users"), w.newActor("sandbox", w.copy, seed, "both", "both", "sandboxes")
			const runs, steps = 6, 50
			for run := range runs {
				// The user is at work during the start too.
				var working sync.WaitGroup
				working.Go(func() {
					for range steps {
						user.step()
					}
				})
				end := w.supervise()
				for range steps {
					sandbox.step()
				}
				end(run%3 != 2)
				working.Wait()
			}
			usersBefore := filesOf(picture(w.root + "/users"))
			w.run("true")

			if diff := cmp.Diff(withoutGuarded(picture(w.root)), withoutGuarded(picture(w.copy))); diff != "" {
				t.Errorf("the trees differ (-user +sandbox):\n%s\n%s", diff, w.said)
			}
			text := allText(w.root, user.grave, sandbox.grave)
			user.checkNothingLost(text, "at the end")
			sandbox.checkNothingLost(text, "at the end")
			if strings.Contains(allText(w.root), "planted") {
				found, _ := w.try(w.root, "git log --all --format='%h %s %d' --name-status -- guarded; git reflog")
				t.Errorf("a protected path has landed:\n%s", found)
			}
			const refs = "git fsck --no-dangling 2>&1; git for-each-ref; git ls-files --stage"
			w.equal(w.inside(refs), w.user(refs))

			usersLast := slices.DeleteFunc(slices.Clone(user.words), func(word string) bool { return !strings.Contains(allText(w.root), word) })
			w.undo()
			w.user("git fsck --no-dangling")
			if diff := cmp.Diff(sandboxesBefore, picture(w.root+"/sandboxes")); diff != "" {
				t.Errorf("after the undo, what only the sandbox changed (-before +now):\n%s", diff)
			}
			if diff := cmp.Diff(usersBefore, filesOf(picture(w.root+"/users"))); diff != "" {
				t.Errorf("after the undo, what only the user changed (-before +now):\n%s", diff)
			}
			user.words = usersLast
			user.checkNothingLost(allText(w.root, w.checkpoints.Recorder("").Dir()), "after the undo")
		})
	}
}
