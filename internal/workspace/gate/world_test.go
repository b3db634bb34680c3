package gate_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
)

// A world is a made-up home with a project in it. The test plays the sandbox, by writing straight to the copy.
type world struct {
	*testing.T
	home, root, copy string
	options          gate.Options
	checkpoints      *checkpoint.Store
	gate             *gate.Gate
	// said collects the gate's lines.
	said string
}

func optionsAt(home string) (gate.Options, *checkpoint.Store, error) {
	h := host.Host{UID: os.Geteuid(), Home: home, RealHome: home, Environ: []string{
		"HOME=" + home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.com",
	}}
	st, err := store.Open(h)
	if err != nil {
		return gate.Options{}, nil, err
	}
	root := home + "/project"
	box, err := st.Sandbox(store.ID{Namespace: store.DefaultNamespace, Name: "box"}, root, true)
	if err != nil {
		return gate.Options{}, nil, err
	}
	checkpoints, err := checkpoint.Open(h, st, workspace.Workspace{Root: root})
	if err != nil {
		return gate.Options{}, nil, err
	}
	return gate.Options{Host: h, Store: st, Box: box, Root: root, History: checkpoints.Recorder("before a run"), ObjectsAt: home + "/lent"}, checkpoints, nil
}

// lendObjects has links do what the guest's mounts would.
func lendObjects(g *gate.Gate) {
	for _, m := range g.Mounts(true) {
		if m.Kind == layout.Bind && host.Within(g.ObjectsAt, m.Target) {
			_ = os.MkdirAll(filepath.Dir(m.Target), 0o700)
			_ = os.Symlink(m.Source, m.Target) // an earlier start may have made it
		}
	}
}

// newWorld runs a script in the new project.
func newWorld(t *testing.T, script string) *world {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	w := &world{T: t, home: home, root: home + "/project"}
	w.must(err)
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwx", home).Run() })
	w.must(os.Mkdir(w.root, 0o755))
	w.options, w.checkpoints, err = optionsAt(home)
	w.must(err)
	w.copy = filepath.Join(w.options.Box.Dir, gate.SlotsDir, "0", "files")
	w.user(script)
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) try(dir, script string) (string, error) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, w.options.Host.Environ
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (w *world) sh(dir, script string) string {
	w.Helper()
	out, err := w.try(dir, script)
	if err != nil {
		w.Fatalf("%s\n%v: %s\nthe gate said: %s", script, err, out, w.said)
	}
	return out
}

func (w *world) user(script string) string   { w.Helper(); return w.sh(w.root, script) }
func (w *world) inside(script string) string { w.Helper(); return w.sh(w.copy, script) }

func (w *world) note(lines []string) { w.said += strings.Join(lines, "\n") + "\n" }

// open leaves the gate at rest, so that nothing crosses before flush or close.
func (w *world) open() {
	w.Helper()
	g, lines, err := gate.Open(w.Context(), w.options)
	w.note(lines)
	w.must(err)
	w.gate = g
	lendObjects(g)
	w.Cleanup(func() { _, _ = g.Close(true) })
}

func (w *world) flush() {
	w.Helper()
	w.must(w.gate.Flush(w.Context()))
	w.note(w.gate.Report())
}

func (w *world) close() {
	w.Helper()
	lines, err := w.gate.Close(true)
	w.note(lines)
	w.must(err)
}

// run is one run of a sandbox.
func (w *world) run(script string) string {
	w.Helper()
	w.open()
	defer w.close()
	return w.inside(script)
}

func (w *world) equal(got, want string) {
	w.Helper()
	if got != want {
		w.Errorf("got:\n%s\nwant:\n%s\nthe gate said: %s", got, want, w.said)
	}
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("this never came true: %s", what)
		}
	}
}

// undo takes back all since the first checkpoint.
func (w *world) undo() checkpoint.Outcome {
	w.Helper()
	all, err := w.checkpoints.List()
	w.must(err)
	first := all[0]
	_, err = gate.Drop(w.Context(), w.options, nil, first.Time)
	w.must(err)
	outcome, err := w.checkpoints.Undo(w.Context(), checkpoint.Undo{To: first})
	w.must(err)
	if len(outcome.Failed) > 0 {
		w.Fatalf("the undo failed: %v", outcome.Failed)
	}
	return outcome
}

// picture describes each path below a directory, git's own aside.
func picture(top string) map[string]string {
	paths := map[string]string{}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == top {
			return nil
		} else if entry.Name() == ".git" {
			return fs.SkipDir
		}
		info, _ := entry.Info()
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		paths[path[len(top)+1:]] = fmt.Sprint(info.Mode(), " ", content)
		return nil
	})
	return paths
}
