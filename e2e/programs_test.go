package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestHomeAndTemporaryDirectories(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	hostTmp := l.TempDir()
	offline(l, `echo kept > ~/.settings.new; mv ~/.settings.new ~/.settings; mkdir -p dir; touch dir/file
		for dir in /tmp "$TMPDIR" /var/tmp /dev/shm; do cp /bin/true $dir/$USER.made; $dir/$USER.made; done
		test ! -e `+hostTmp).OK()
	const leftovers = `ls /tmp/$USER.made /var/tmp/$USER.made /dev/shm/$USER.made 2> /dev/null || true`
	wantLines(t, offline(l, "cat ~/.settings; "+leftovers).OK(), "kept")
	wantLines(t, l.Sh("test -e ~/.settings && echo leaked; stat -c %u:%g dir dir/file | uniq; "+leftovers).OK(), fmt.Sprintf("%d:%d", l.UID, l.GID))
}

func TestTwoRunsAtOnce(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	// Each waits for the other, in a sandbox that neither has made yet.
	const script = `touch /tmp/$0 ~/$0; until test -e ~/$1; do sleep 0.01; done; ls /tmp`
	first := l.Command("paddock", "run", "--", "sh", "-c", script, "first", "second").Start()
	wantLines(t, l.Paddock("run", "--", "sh", "-c", script, "second", "first").OK(), "second")
	wantLines(t, first.Wait().OK(), "first")
}

func TestPackagesComeFromTheHostsSources(t *testing.T) {
	lab.Case(t, lab.HostPrograms)
	t.Parallel()
	lab.Need(t, "go", "npm", "node")
	var module, tarball bytes.Buffer
	const goMod, manifest = "module corp.example/m\n", `{"name": "m", "version": "1.0.0", "dist": {"tarball": "http://mirror.corp.example/m.tgz"}}`
	zipped := zip.NewWriter(&module)
	file, _ := zipped.Create("corp.example/m@v1.0.0/go.mod")
	io.WriteString(file, goMod)
	zipped.Close()
	compressed := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressed)
	if err := archive.WriteHeader(&tar.Header{Name: "package/package.json", Mode: 0o644, Size: int64(len(manifest))}); err != nil {
		t.Fatal(err)
	}
	io.WriteString(archive, manifest)
	archive.Close()
	compressed.Close()

	mirror := http.NewServeMux()
	for path, body := range map[string]string{
		"/corp.example/m/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"/corp.example/m/@v/v1.0.0.mod":  goMod,
		"/corp.example/m/@v/v1.0.0.zip":  module.String(),
		"/m":                             `{"name": "m", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": ` + manifest + `}}`,
		"/m.tgz":                         tarball.String(),
	} {
		mirror.Handle(path, lab.Text(body))
	}
	l := lab.New(t)
	l.Serve("mirror.corp.example", mirror)
	l.WriteFile("~/.config/go/env", "GOPROXY=https://mirror.corp.example\nGOSUMDB=off\n")
	l.WriteFile("~/.npmrc", "registry=http://mirror.corp.example/\n")
	l.WriteFile("go.mod", "module shop\ngo 1.21\nrequire corp.example/m v1.0.0\n")
	l.WriteFile("package.json", `{"dependencies": {"m": "1.0.0"}}`)

	got := l.Paddock("run", "--", "sh", "-ec", `go mod download; cat ~/go/pkg/mod/corp.example/m@v1.0.0/go.mod
		npm install --fetch-retries=0 >&2; ls node_modules`).OK()
	wantLines(t, got, "module corp.example/m", "m")
	if l.Exists("~/go") || l.Exists("~/.npm") {
		t.Error("the host's caches were written to")
	}
}

func TestChromiumRendersAPageServedInside(t *testing.T) {
	lab.Case(t, lab.HostPrograms)
	t.Parallel()
	lab.Need(t, "chromium", "python3")
	for name, c := range map[string]struct{ paddock, chromium string }{
		"without its own sandbox": {"", "--no-sandbox"},
		"with its own sandbox":    {"--nested", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.paddock == "--nested" {
				lab.NeedWall(t, lab.Nesting)
			}
			l := lab.NewOrdinary(t) // it gives root no sandbox of its own
			l.WriteFile("index.html", "<script>document.write('answer ' + 6 * 7)</script>")
			l.WriteFile("render.py", `import http.server, subprocess, sys, threading
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(["chromium", "--headless", "--disable-gpu", "--dump-dom", *sys.argv[1:], "http://localhost:8000/"], check=True)
`)
			agentShows(t, "the page", l.Sh("paddock run --no-network "+c.paddock+" -- python3 render.py "+c.chromium).OK(), "answer 42")
		})
	}
}

func TestDebuggersWorkOnAChildButNotOnTheGuest(t *testing.T) {
	lab.Case(t, lab.HostPrograms)
	t.Parallel()
	lab.Need(t, "gdb", "strace")
	got := offline(lab.New(t), `exec 2>&1
		strace -f -e trace=write sh -c '/bin/echo traced; true'
		gdb -nx -batch -ex 'catch syscall exit_group' -ex run -ex continue /bin/true
		strace -p 1 || true
		gdb -nx -batch -p 1 || true`).OK()
	agentShows(t, "the output", got, `write(1, "traced\n", 7`, "call to syscall exit_group", "exited normally",
		", 1): Operation not permitted", "ptrace: Operation not permitted")
}

func TestSystemToolsFindTheirPlaces(t *testing.T) {
	t.Parallel()
	lab.Need(t, "flock", "make", "gcc", "python3", "ps", "script")
	l := lab.New(t)
	l.WriteFile("hello.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n")
	got := offline(l, `flock /var/lock/mine echo locked
		make -s hello; ./hello
		python3 -m venv --without-pip venv
		venv/bin/python -c 'import multiprocessing; print(multiprocessing.Pool(1).map(abs, [-1]))'
		ps -o user= -p $$
		script -qec 'test -t 0' /dev/null`).OK()
	wantLines(t, got, "locked", "built", "[1]", l.User)
}

func TestPostgreSQLServerInside(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	lab.Need(t, "psql", "pg_config")
	l := lab.NewOrdinary(t) // it refuses to run as root
	got := offline(l, `PATH=$(pg_config --bindir):$PATH; export PGDATA=/tmp/data
		initdb --no-sync >&2; pg_ctl start --wait --log /tmp/log >&2; psql -Atc 'select 6 * 7' postgres`).OK()
	wantLines(t, got, "42")
}
