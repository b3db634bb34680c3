package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// asBuilder runs a script as whoever started the tests, who has Go's caches. $1 is the top of the source.
func asBuilder(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	top, _ := filepath.Abs("..")
	cmd := exec.Command("sh", "-ec", "umask 022\n"+script, "sh", top)
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), "GOPROXY=off", "GOFLAGS=-trimpath", "GOTMPDIR="+dir), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestInstalledOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	lab.Need(t, "git", "make", "gcc", "dpkg", "man", "claude")
	dir, err := os.MkdirTemp("", "install")
	if err != nil || os.Chmod(dir, 0o755) != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	sums := asBuilder(t, dir, `
git init -q --bare origin.git
git -C "$1" --git-dir="$PWD/origin.git" --work-tree=. add -A
git --git-dir=origin.git --work-tree="$1" -c user.name=lab -c user.email=lab@example.test commit -qm source
for clone in one other; do git clone -q "file://$PWD/origin.git" $clone; make -sC $clone dist PLATFORMS=$PLATFORM; sleep 1; done
cmp one/dist/SHA256SUMS other/dist/SHA256SUMS
cd one/dist; sha256sum -c SHA256SUMS`, "PLATFORM=linux/"+runtime.GOARCH)
	agentShows(t, "the checksums", sums, ".deb: OK", ".tar.gz: OK")

	for name, install := range map[string]string{
		"deb": `mkdir -p root/var/lib/dpkg root/etc/apparmor.d/abi; touch root/etc/apparmor.d/abi/4.0
dpkg="dpkg --root=$PWD/root --force-not-root --force-script-chrootless --force-bad-path --log=/dev/null"
$dpkg -i one/dist/*.deb; cp -r root/usr deb; test -L root/etc/apparmor.d/paddock
$dpkg -r paddock; test ! -L root/etc/apparmor.d/paddock; test ! -e root/usr/bin/paddock
grep -q spf13/cobra deb/share/doc/paddock/THIRD_PARTY_NOTICES
test -s deb/share/doc/paddock/docs/guide/first-run.md
grep -q userns deb/share/paddock/apparmor; bash -n deb/share/bash-completion/completions/paddock
for page in paddock paddock-run; do man --warnings -M deb/share/man $page 2>&1 >page | (! grep .); grep -q -- '--allow RULE' page; done`,
		"archive": `mkdir archive; tar -xf one/dist/*.tar.gz -C archive --strip-components=1; grep -q spf13/cobra archive/share/doc/paddock/THIRD_PARTY_NOTICES`,
		"make":    `make -sC other install PREFIX=$PWD/make`,
		"static":  `cd other; CGO_ENABLED=0 GOBIN=$PWD/../static/bin go install ./cmd/paddock`,
		"cgo":     `cd other; CGO_ENABLED=1 GOBIN=$PWD/../cgo/bin go install ./cmd/paddock`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			asBuilder(t, dir, install)
			l, claude := lab.New(t), agentCLIs()[0]
			l.Setenv("PATH", filepath.Join(dir, name, "bin")+":"+l.Getenv("PATH"))
			agentShows(t, "the version", l.Paddock("version").OK(), "paddock v0.0.0-")
			api := claude.setUp(l, "echo done >result; cat ~/.ssh/key")
			l.WriteFile("~/.ssh/key", "made up")
			claude.run(l).OK()
			_, results := conversation(t, api)
			agentShows(t, "the results", results+l.ReadFile("result"), "No such file", "done")

			// The image has no libc, which a build with cgo needs.
			l.UseEngine(lab.Docker)
			for _, wall := range []string{"native", "docker"} {
				out := l.Paddock("run", "--wall", wall, "--image", lab.Busybox.Path(t), "--", "sh", "-c", "echo $LAB_IMAGE; /run/paddock/paddock version").OK()
				agentShows(t, "the output on "+wall, out, "busybox", "paddock v0.0.0-")
			}
		})
	}
}
