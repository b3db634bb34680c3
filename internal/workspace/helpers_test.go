package workspace

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
)

// A world is a made-up home, with an empty directory ~/p to work in.
type world struct {
	testing.TB
	host  host.Host
	state string
}

func newWorld(t testing.TB) *world {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t, host.Host{UID: os.Geteuid(), Home: home, RealHome: home, Environ: []string{
		"HOME=" + home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1",
	}}, t.TempDir()}
	if err := os.Mkdir(home+"/p", 0o700); err != nil {
		t.Fatal(err)
	}
	return w
}

// sh runs a script in ~/p. Its function `repo DIR` makes a repository with one commit.
func (w *world) sh(script string) string {
	w.Helper()
	cmd := exec.CommandContext(w.Context(), "sh", "-ec", `repo() { git init -qb main "$@"; git -C "$1" commit -qm first --allow-empty; }
`+script)
	cmd.Dir = w.host.Home + "/p"
	cmd.Env = append([]string{"GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.com", "GIT_ALLOW_PROTOCOL=file"}, w.host.Environ...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.Fatalf("%s\n%v: %s", script, err, out)
	}
	return string(out)
}

func (w *world) find(dir string) Workspace {
	w.Helper()
	ws, err := Find(w.host, filepath.Join(w.host.Home, "p", dir))
	if err != nil {
		w.Fatal(err)
	}
	return ws
}

func (w *world) plan(dir string) Plan {
	w.Helper()
	plan, _, err := w.find(dir).plan(w.Context(), w.host, w.state)
	if err != nil {
		w.Fatal(err)
	}
	return plan
}

// guardOn returns the guard in effect on a path relative to ~/p. A pin counts for its own path only.
func (w *world) guardOn(plan Plan, path string) (guard layout.Guard) {
	path = filepath.Join(w.host.Home, "p", path)
	for _, m := range plan.Mounts {
		for _, c := range m.Covers {
			covered := filepath.Join(m.Target, c.Path)
			if (covered == path || c.Guard != layout.Pin && host.Within(covered, path)) && strength(c.Guard) > strength(guard) {
				guard = c.Guard
			}
		}
	}
	return guard
}

func (w *world) want(plan Plan, guard layout.Guard, paths string) {
	w.Helper()
	for path := range strings.FieldsSeq(paths) {
		if got := w.guardOn(plan, path); got != guard {
			w.Errorf("%s has guard %q, want %q", path, got, guard)
		}
	}
}

func (w *world) wantNotice(plan Plan, part string) {
	w.Helper()
	if all := strings.Join(plan.Notices, "\n"); !strings.Contains(all, part) || part == "" && all != "" {
		w.Errorf("the notices are %q, want %q", all, part)
	}
}

func fileAt(plan Plan, target string) string {
	for _, m := range plan.Mounts {
		if m.Kind == layout.File && m.Target == target {
			return string(m.Data)
		}
	}
	return ""
}
