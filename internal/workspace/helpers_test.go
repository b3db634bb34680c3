package workspace

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A world is a made-up home, with an empty directory ~/p to work in.
type world struct {
	testing.TB
	host host.Host
}

func newWorld(t testing.TB) *world {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t, host.Host{UID: os.Geteuid(), Home: home, RealHome: home, Environ: []string{
		"HOME=" + home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1",
	}}}
	if err := os.Mkdir(home+"/p", 0o700); err != nil {
		t.Fatal(err)
	}
	return w
}

// sh runs a script in ~/p. Its function `repo DIR` makes a repository with one commit.
func (w *world) sh(script string) {
	w.Helper()
	cmd := exec.CommandContext(w.Context(), "sh", "-ec", `repo() { git init -qb main "$@"; git -C "$1" commit -qm first --allow-empty; }
`+script)
	cmd.Dir = w.host.Home + "/p"
	cmd.Env = append([]string{"GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.com", "GIT_ALLOW_PROTOCOL=file"}, w.host.Environ...)
	if out, err := cmd.CombinedOutput(); err != nil {
		w.Fatalf("%s\n%v: %s", script, err, out)
	}
}

func (w *world) find(dir string) Workspace {
	w.Helper()
	ws, err := Find(w.host, filepath.Join(w.host.Home, "p", dir))
	if err != nil {
		w.Fatal(err)
	}
	return ws
}
