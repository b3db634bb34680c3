package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

func engineLab(t *testing.T) *lab.Lab {
	t.Helper()
	lab.OnlyOn(t, "docker", "podman")
	t.Parallel()
	return lab.New(t)
}

// containersOf returns a function that lists those of the user's project, on the engine that the user has now.
func containersOf(t *testing.T, l *lab.Lab) func() []string {
	client := l.Engine()
	return func() (ids []string) {
		// Podman fails a listing during which any container is removed, even another test's.
		l.Eventually("the engine to list its containers", func() bool {
			var err error
			if ids, err = client.ContainersWithLabel(t.Context(), "paddock.workspace="+l.Project); err != nil {
				t.Log(err)
			}
			return err == nil
		})
		return ids
	}
}

func awaitTidy(l *lab.Lab, containers func() []string) {
	l.Eventually("the container, its claim and its janitor to go", func() bool {
		claims, _ := os.ReadDir(l.Path("~/.local/state/paddock/containers"))
		return len(claims)+len(l.Processes()) == 0 && len(containers()) == 0
	})
}

// relayEngine puts a server with TLS before the user's engine. Each request passes through it by calling pass.
func relayEngine(t *testing.T, l *lab.Lab, through func(r *http.Request, pass func())) {
	socket := strings.TrimPrefix(l.Getenv("DOCKER_HOST"), "unix://")
	proxy := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine" },
		Transport:    &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// An engine goes on with a request whose client has gone.
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		r = r.WithContext(ctx)
		through(r, func() { proxy.ServeHTTP(w, r) })
	}))
	t.Cleanup(server.Close)
	l.WriteFile("~/.docker/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	l.Setenv("DOCKER_HOST", "tcp://"+server.Listener.Addr().String())
	l.Setenv("DOCKER_TLS_VERIFY", "1")
}

func buildInEngine(t *testing.T, l *lab.Lab, tag, dockerfile string) {
	t.Helper()
	var context bytes.Buffer
	archive := tar.NewWriter(&context)
	if err := archive.WriteHeader(&tar.Header{Name: "Dockerfile", Mode: 0o644, Size: int64(len(dockerfile))}); err != nil {
		t.Fatal(err)
	}
	archive.Write([]byte(dockerfile))
	archive.Close()
	if err := l.Engine().Build(t.Context(), dockerapi.BuildOptions{Context: &context, Tag: tag, Network: "host"}, nil); err != nil {
		t.Fatal(err)
	}
}

func TestEngineTakesOnlyFilesFromAnImage(t *testing.T) {
	l := engineLab(t)
	lab.Need(t, "docker")
	r := l.Paddock("run", "--image", lab.Bare.Path(t), "--", "/run/paddock/paddock", "version")
	mentions(t, r.OK(), "paddock")

	l.UseEngine(map[string]lab.Engine{"docker": lab.Docker, "podman": lab.Podman}[lab.Wall()], lab.Busybox)
	buildInEngine(t, l, "lab/wilful", `FROM lab/busybox
		RUN mkdir /data && echo kept > /data/file
		ENV GOMEMLIMIT=nonsense
		VOLUME /data
		USER nobody
		WORKDIR /data
		HEALTHCHECK --interval=1s CMD touch /checked
		ENTRYPOINT ["/bin/false"]`)
	const script = `echo $(cat /data/file) $GOMEMLIMIT $(id -u) $PWD $(ls -d /.paddock-*/*/* 2>/dev/null)`
	want := fmt.Sprint("kept nonsense ", l.UID, " ", l.Project)
	// No registry has this name.
	l.Paddock("up", "--image", "lab/wilful").OK()
	if got := l.Paddock("exec", "--", "sh", "-c", script).OK(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	containers := containersOf(t, l)
	settings := l.Run("docker", "inspect", "-f", `{{with .HostConfig}}{{.NetworkMode}} {{.LogConfig.Type}} {{.Privileged}}{{end}} `+
		`{{.Config.Healthcheck.Test}} {{range .Mounts}}{{if eq .Type "volume"}}volume{{end}}{{end}}`, containers()[0]).OK()
	if settings != "none none false [NONE]" {
		t.Errorf("the container has %q", settings)
	}
	// Docker from the snap cannot start a container that has this option.
	if options := l.Run("docker", "inspect", "-f", "{{.HostConfig.SecurityOpt}}", containers()[0]).OK(); strings.Contains(options, "no-new-priv") {
		t.Errorf("the container has %s", options)
	}
	mentions(t, l.Paddock("exec", "--", "cat", "/proc/self/status").OK(), "NoNewPrivs:\t1")
	if l.Paddock("down").OK(); len(containers()) > 0 {
		t.Error("down has left the container")
	}

	buildInEngine(t, l, "lab/wilful", "FROM lab/busybox\nENV OTHER=1")
	if got := l.Paddock("run", "--image", "lab/wilful", "--", "sh", "-c", script).OK(); got != want {
		t.Errorf("once the tag has moved, got %q, want %q", got, want)
	}
}

func TestEngineMountsAnyPath(t *testing.T) {
	l := engineLab(t)
	project, share := l.Mkdir(`~/a,b:c "d",ro/é`), l.Mkdir("~/not-\xff-text/ends in a space ")
	l.WriteFile(share+"/given", "given")
	l.WriteFile("~/beside", "private")
	cmd := l.Command("paddock", "run", "--share", share+":/given", "--", "sh", "-c", "pwd; cat /given/given ~/beside; touch made /given/made")
	cmd.Dir = project
	if r := cmd.Run(); r.Stdout != project+"\ngiven" || l.Exists(share+"/made") {
		t.Error(r)
	}
	wantOwner(t, l, project+"/made")
}

func wantOwner(t *testing.T, l *lab.Lab, path string) {
	t.Helper()
	var stat syscall.Stat_t
	if err := syscall.Stat(l.Path(path), &stat); err != nil || int(stat.Uid) != l.UID || int(stat.Gid) != l.GID {
		t.Errorf("%s belongs to %d:%d (%v)", path, stat.Uid, stat.Gid, err)
	}
}

func TestEngineEnforcesLimits(t *testing.T) {
	l := engineLab(t)
	const hog, forks = "dd if=/dev/zero of=/dev/null bs=96M count=1 status=none", "for i in $(seq 20); do sleep 60 & done"
	r := l.Paddock("run", "--memory", "64M", "--pids", "12", "--cpus", "0.5", "--", "sh", "-c", hog+"; echo $?; "+forks)
	if r.Stdout != "137\n" || r.Status != 2 {
		t.Error(r)
	}
	mentions(t, r.Stderr, "killed 1 of the sandbox's processes, under --memory 64MiB", "under --pids 12")
	if r := l.Paddock("run", "--memory", "256M", "--pids", "24", "--", "sh", "-ec", hog+"; "+forks); r.OK()+r.Stderr != "" {
		t.Error(r)
	}
}

func TestEngineWithoutRoot(t *testing.T) {
	lab.OnlyOn(t, "podman")
	t.Parallel()
	l := lab.NewOrdinary(t)
	l.UseRootlessPodman()
	l.Setenv("PADDOCK_IMAGE", lab.Busybox.Path(t))
	l.Serve("ok.example", lab.Text("hello"))
	l.WriteFile("id_rsa", "made up")
	r := l.Paddock("run", "--allow", "ok.example", "--", "sh", "-c", "cat id_rsa; id -u; grep CapEff /proc/self/status; wget -qO made http://ok.example")
	// No other test can have given this engine the image.
	mentions(t, r.Stderr, "giving", "busybox.tar")
	if got := r.OK(); got != "0\nCapEff:\t0000000000000000" || l.ReadFile("made") != "hello" {
		t.Errorf("got %q", got)
	}
	wantOwner(t, l, "made")
	// The lab gives the user no control group.
	for _, limit := range []string{"--memory=64M", "--cpus=1", "--pids=50"} {
		if r := l.Paddock("run", limit, "--", "touch", "ran"); r.Status != 125 || l.Exists("ran") {
			t.Error(r)
		} else if _, err := os.Stat("/sys/fs/cgroup/pids"); err == nil {
			mentions(t, r.Stderr, "the limits cannot be enforced: Podman did not apply "+strings.Split(limit, "=")[0])
		}
	}
}

func TestEngineThatIsAbsentOrBlind(t *testing.T) {
	l := engineLab(t)
	containers := containersOf(t, l)
	// This mount is in the user's namespace alone, so the engine has another directory at that path.
	share := l.Mkdir("~/share")
	l.AsUser(func() error { return syscall.Mount("tmpfs", share, "tmpfs", 0, fmt.Sprint("uid=", l.UID)) })
	r := l.Sh("echo given >~/share/a; paddock run --share ~/share:rw -- cp ~/share/a ~/share/b; cat ~/share/b")
	if r.OK() != "given" || !strings.Contains(r.Stderr, "in a volume") {
		t.Error(r)
	}
	l.AsUser(func() error { return syscall.Unmount(share, syscall.MNT_DETACH) })
	l.Paddock("destroy").OK()
	awaitTidy(l, containers)
	if r := l.Paddock("run", "--", "true"); r.OK()+r.Stderr != "" {
		t.Errorf("an engine that sees all: %v", r)
	}

	l.Setenv("DOCKER_HOST", "unix://"+l.Path("~/absent.sock"))
	wantRefusal(t, l.Paddock("run", "--", "true"), "the wall cannot be built here", "none answers at", "DOCKER_HOST")

	// Podman closes root's directory to others, also when it has no socket there.
	l.Unsetenv("DOCKER_HOST")
	l.Setenv("XDG_RUNTIME_DIR", l.Mkdir("~/run"))
	l.Sh("mkdir -m 0 ~/run/podman").OK()
	wantRefusal(t, l.Paddock("run", "--", "true"), "neither Docker nor Podman is running", "systemctl --user start podman.socket")
}

func TestEngineIsLeftNoContainer(t *testing.T) {
	lab.OnlyOn(t, "docker", "podman")
	t.Parallel()
	for name, c := range map[string]struct {
		// The signal comes just before the engine gets this request.
		request string
		signal  syscall.Signal
		janitor bool
	}{
		"interrupted as it is made": {"/create", syscall.SIGINT, false},
		"killed as it is made":      {"/create", syscall.SIGKILL, false},
		"killed as it is started":   {"/start", syscall.SIGKILL, false},
		"killed with its janitor":   {"/attach", syscall.SIGKILL, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			containers := containersOf(t, l)
			reached, resume, passed, armed := make(chan bool), make(chan bool), make(chan bool), make(chan bool, 1)
			armed <- true
			close(armed)
			asked := make(chan string, 1)
			relayEngine(t, l, func(r *http.Request, pass func()) {
				if strings.Contains(r.URL.Path, "/containers/paddock-") {
					select {
					case asked <- r.Method:
					default:
					}
				}
				if strings.HasSuffix(r.URL.Path, c.request) && <-armed {
					keepBody(r)
					close(reached)
					<-resume
					defer close(passed)
					if c.janitor {
						return
					}
				}
				pass()
			})
			cmd := l.Command("paddock", "run", "--", "touch", "ran").Start()
			<-reached
			if c.janitor {
				syscall.Kill(processesNamed(l, "paddock-janitor")[0], syscall.SIGKILL) //nolint:errcheck // the container would be gone
			}
			cmd.Signal(c.signal)
			cmd.Wait()
			if c.request == "/create" {
				if l.Eventually("the janitor to ask for the container", func() bool { return len(asked) > 0 }); <-asked != http.MethodGet {
					t.Error("the janitor does not wait for the container to be made")
				}
			}
			close(resume)
			<-passed
			if c.janitor {
				if left := containers(); len(left) != 1 {
					t.Fatalf("before the next start there are %v", left)
				}
				l.Paddock("run", "--", "true").OK()
			}
			if awaitTidy(l, containers); l.Exists("ran") {
				t.Error("the command ran")
			}
		})
	}
}

// keepBody lets a request be passed on when its client has gone.
func keepBody(r *http.Request) {
	if body, _ := io.ReadAll(r.Body); len(body) > 0 {
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
}
