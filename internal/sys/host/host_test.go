package host

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestNothingIsTakenFromAnUntrustedTree(t *testing.T) {
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	for _, name := range []string{"project/bin", "tools", "links"} {
		must(t, os.MkdirAll(filepath.Join(dir, name), 0o755))
	}
	must(t, os.WriteFile(dir+"/project/bin/git", nil, 0o755))
	must(t, os.WriteFile(dir+"/tools/git", nil, 0o755))
	must(t, os.Symlink("../project/bin/git", dir+"/links/git"))
	must(t, os.Symlink("../tools", dir+"/project/out"))

	h := Host{Environ: []string{"PATH=bin:" + dir + "/links:" + dir + "/project/bin:" + dir + "/project/out:" + dir + "/tools"}}
	if got, err := h.LookPath("git"); got != dir+"/links/git" {
		t.Errorf("with all trusted, found %q, %v", got, err)
	}
	if got, links, _ := h.Resolve(dir + "/links/git"); got != dir+"/project/bin/git" || len(links) != 1 {
		t.Errorf("resolved to %q through %v", got, links)
	}
	h.Untrusted = []string{dir + "/project"}
	if got, err := h.LookPath("git"); got != dir+"/tools/git" {
		t.Errorf("with the project untrusted, found %q, %v", got, err)
	}
	if _, _, err := h.Resolve(dir + "/project/out/git"); !errors.Is(err, ErrUntrusted) {
		t.Errorf("a way through the project gives %v", err)
	}
	if !h.Trusts(dir + "/project2") {
		t.Error("a name that only starts alike is distrusted")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
