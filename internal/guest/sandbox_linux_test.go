package guest_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/bwrap"
	"github.com/paddock-sandbox/paddock/internal/wall/docker"
	"github.com/paddock-sandbox/paddock/internal/wall/native"
)

func TestMain(m *testing.M) {
	guest.Main()
	docker.Main()
	if os.Getenv("PADDOCK_LAB_WALL") == "" {
		lab.Main(m)
	} else {
		lab.Main(m, "../../cmd/paddock") // the lab unpacks images with it
	}
}

// asUser calls body in a copy of the test binary that the user of a Lab runs, in the project.
func asUser(t *testing.T, newLab func() *lab.Lab, body func(*sandbox)) {
	t.Helper()
	if lab.IsProgram() {
		body(newSandbox(t))
		return
	}
	t.Parallel()
	r := newLab().Program("^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$")
	if r.Status != 0 || !strings.Contains(r.Stdout, "--- PASS: "+t.Name()) {
		t.Fatalf("status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
}

// A sandbox is a real guest with a hand-made layout. The project's place has a private copy, which starts out empty.
type sandbox struct {
	t         *testing.T
	workspace layout.Mount
	extra     []layout.Mount
	client    *protocol.Client
}

func newSandbox(t *testing.T) *sandbox {
	project, err := os.Getwd()
	must(t, err)
	source := filepath.Join(project, "../state/copy")
	must(t, os.MkdirAll(source, 0o755))
	return &sandbox{t: t, workspace: layout.Mount{Kind: layout.Bind, Source: source, Target: project, Writable: true, Private: true}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *sandbox) lend(paths ...string) {
	for _, path := range paths {
		work := filepath.Join(s.workspace.Source, "../work,:\xff", strconv.Itoa(len(s.workspace.Lent)))
		must(s.t, os.MkdirAll(work, 0o700))
		must(s.t, os.MkdirAll(filepath.Join(s.workspace.Source, path), 0o755))
		s.workspace.Lent = append(s.workspace.Lent, layout.Loan{Path: path, Lower: filepath.Join(s.workspace.Target, path), Work: work})
	}
}

// start starts the guest behind the wall that the user's variables choose, and returns the loans that it left out.
func (s *sandbox) start() []string {
	t := s.t
	t.Helper()
	site := s.site()
	setup := s.setup(site.Spec.OnImage())
	site.Setup = func() (protocol.Setup, error) { return setup, nil }
	walls := map[string]wall.Wall{"": native.Wall{}, "native": native.Wall{}, "bwrap": bwrap.Wall{}, "docker": docker.Wall{}}
	enclosure, err := walls[os.Getenv("PADDOCK_WALL")].Start(t.Context(), site)
	must(t, err)
	s.client, err = protocol.NewClient(enclosure.Link())
	must(t, err)
	t.Cleanup(func() {
		s.client.Close()
		must(t, enclosure.Destroy(true))
	})
	if adapter, ok := enclosure.(wall.Adapter); ok {
		setup, err = adapter.Adapt(setup)
		must(t, err)
	}
	network, err := s.client.Setup(t.Context(), setup, nil)
	must(t, enclosure.Explain(err))
	return network.Unlent
}

func (s *sandbox) site() wall.StartOptions {
	user, err := host.Current()
	must(s.t, err)
	kept, err := store.Open(user)
	must(s.t, err)
	settings, err := config.Load(user, kept, config.Request{Dir: s.workspace.Target})
	must(s.t, err)
	spec, _, err := settings.Spec(config.Purpose{})
	must(s.t, err)
	box, err := settings.Open(kept)
	must(s.t, err)
	return wall.StartOptions{Spec: spec, Host: user, Store: kept, Box: box, Notify: func(notice string) { s.t.Log(notice) }}
}

func (s *sandbox) setup(onImage bool) protocol.Setup {
	self, err := os.Executable()
	must(s.t, err)
	mounts := append([]layout.Mount{
		s.workspace, {Kind: layout.Tmpfs, Target: "/tmp", Mode: 0o777}, {Kind: layout.Bind, Source: self, Target: layout.Self},
	}, s.extra...)
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64", "/etc"} {
		if source, err := filepath.EvalSymlinks(dir); err == nil && !onImage {
			mounts = append(mounts, layout.Mount{Kind: layout.Bind, Source: source, Target: dir})
		}
	}
	return protocol.Setup{Hostname: "test", Mounts: mounts, Account: layout.Account{Name: "user", Home: "/tmp"}}
}

// functions are for scripts. Unlike mv, rename does not fall back to copying. Each prints the error's text, if there is one.
const functions = `
rename() { perl -e 'rename $ARGV[0], $ARGV[1] or print "$!\n"' "$@"; }
remove() { perl -e 'rmdir $ARGV[0] or print "$!\n"' "$@"; }
`

// inside runs a script in the sandbox, and compares its output, in which any white space is one blank.
func (s *sandbox) inside(script, want string) {
	t := s.t
	t.Helper()
	output, input, err := os.Pipe()
	must(t, err)
	defer output.Close()
	process, err := s.client.Start(t.Context(), protocol.Command{
		Argv: []string{"sh", "-ec", functions + script}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: s.workspace.Target,
		Stdio: [3]protocol.Stream{protocol.Null, protocol.Pipe, protocol.Pipe},
	}, []*os.File{input, input})
	input.Close()
	must(t, err)
	defer process.Close()
	event, err := process.Next()
	must(t, err)
	must(t, output.SetReadDeadline(time.Now().Add(lab.Timeout)))
	printed, err := io.ReadAll(output)
	must(t, err)
	if got := strings.Join(strings.Fields(string(printed)), " "); got != want || *event.Exit != 0 {
		t.Fatalf("inside: %s\nstatus %d\n got: %s\nwant: %s", script, *event.Exit, got, want)
	}
}

// outside is the same on the host, in the real project, with the copy at $COPY.
func (s *sandbox) outside(script, want string) {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", script)
	cmd.Env = append(os.Environ(), "COPY="+s.workspace.Source, "LC_ALL=C")
	printed, err := cmd.CombinedOutput()
	if got := strings.Join(strings.Fields(string(printed)), " "); got != want || err != nil {
		s.t.Fatalf("outside: %s\n%v\n got: %s\nwant: %s", script, err, got, want)
	}
}
