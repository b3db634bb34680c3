package checkpoint

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// A fixture is a workspace, top/project, with its store.
type fixture struct {
	*Store
	t   *testing.T
	top string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFixture(t *testing.T, script string) *fixture {
	t.Parallel()
	f := &fixture{t: t, top: must(filepath.EvalSymlinks(t.TempDir()))}
	t.Cleanup(func() { f.sh("chmod -R u+rwx ..") })
	if err := os.Mkdir(f.top+"/project", 0o755); err != nil {
		t.Fatal(err)
	}
	f.sh(script)
	f.use(workspace.Workspace{Root: f.top + "/project"})
	return f
}

func (f *fixture) use(ws workspace.Workspace) {
	f.Store = must(Open(host.Host{Home: f.top, RealHome: f.top}, store.Store{State: f.top + "/state"}, ws))
}

func (f *fixture) sh(script string) string {
	f.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = f.top + "/project"
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + f.top, "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.com",
		"GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.com", "GIT_OPTIONAL_LOCKS=0",
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (f *fixture) take() Checkpoint { return must(f.Snapshot(f.t.Context(), "", ByHand)) }

func (f *fixture) undo(to Checkpoint, paths ...string) Outcome {
	f.t.Helper()
	outcome := must(f.Undo(f.t.Context(), Undo{To: to, Paths: paths}))
	if len(outcome.Failed) > 0 {
		f.t.Fatal(outcome.Notices())
	}
	return outcome
}

func (f *fixture) changed(from Checkpoint) string {
	var paths []string
	for _, file := range must(f.Changes(f.t.Context(), from)).Files {
		paths = append(paths, file.Path)
	}
	return strings.Join(paths, " ")
}

func (f *fixture) equal(got, want string) {
	f.t.Helper()
	if got != want {
		f.t.Fatalf("(-want +got)\n%s", cmp.Diff(strings.Split(want, "\n"), strings.Split(got, "\n")))
	}
}

// picture describes all in a directory below top but the git directories, without the code under test.
func (f *fixture) picture(dir string) string {
	var out strings.Builder
	err := filepath.WalkDir(f.top+"/"+dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if d.Name() == ".git" && d.IsDir() {
			return fs.SkipDir
		}
		content, _ := os.Readlink(path)
		if d.Type().IsRegular() {
			content = string(must(os.ReadFile(path)))
		}
		fmt.Fprintf(&out, "%q %v %q\n", path[len(f.top):], must(d.Info()).Mode(), content)
		return nil
	})
	return must(out.String(), err)
}
