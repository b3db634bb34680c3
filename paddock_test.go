package paddock_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

// No paddock binary is built for these tests. More of them, for every wall, are in e2e.
func TestMain(m *testing.M) {
	paddock.Main()
	// The examples use the home and the directory that they find, so only TestExamples may run them.
	if flag.Parse(); !lab.IsProgram() && flag.Set("test.skip", "^Example") != nil {
		os.Exit(1)
	}
	lab.Main(m)
}

func TestExamples(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl", "git")
	l := lab.New(t)
	l.Serve("docs.example.com", lab.Text("hello"))
	l.Serve("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer made-up-key" {
			fmt.Fprintln(w, "the key is right")
		}
	}))
	l.WriteFile("paddock.mod", "sandbox ( network ( allow cdn.example.com ) )\n")
	l.WriteFile(".gitignore", ".env\n")
	l.WriteFile(".env", "TOKEN=made-up\n")
	l.WriteFile("~/datasets/rows.csv", "")
	l.InitGit()
	source, err := os.ReadFile("example_test.go")
	if err != nil {
		t.Fatal(err)
	}
	if r := l.Program("^Example"); r.Status != 0 || strings.Count(r.Stdout, "--- PASS") != strings.Count(string(source), "\nfunc Example") {
		t.Error(r)
	}
}

// .ci/run repeats this under the race detector, which then watches the supervisor too.
func TestManyAtOnce(t *testing.T) {
	const count, lines = 64, 2000
	lab.AsProgram(t, func(*lab.Lab) {}, func() {
		cfg := paddock.Config{Name: "many", Notify: func(lines string) { t.Error(lines) }}
		box, err := cfg.Ensure(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		// None prints before all have started.
		script := fmt.Sprintf(`read n; : > /tmp/up$n; until [ -e /tmp/go ]; do set -- /tmp/up*; [ $# = %d ] && : > /tmp/go; sleep 0.1; done
			yes out$n | head -%d; yes err$n | head -%[2]d >&2; exit $n`, count, lines)
		var all sync.WaitGroup
		for n := range count {
			all.Go(func() {
				r, err := box.Exec(t.Context(), paddock.Job{Args: paddock.Shell(script), Stdin: strings.NewReader(fmt.Sprintln(n))})
				want := func(stream string) string { return strings.Repeat(fmt.Sprint(stream, n, "\n"), lines) }
				if err != nil || r.Status != n || string(r.Stdout) != want("out") || string(r.Stderr) != want("err") {
					t.Errorf("%d: %v, status %d, %.40q, %.40q", n, err, r.Status, r.Stdout, r.Stderr)
				}
			})
		}
		all.Go(func() {
			cmd, err := cfg.Command(t.Context(), paddock.Job{Args: []string{"echo", "apart"}}, paddock.Access{})
			if err != nil {
				t.Error(err)
			} else if out, err := cmd.CombinedOutput(); err != nil || string(out) != "apart\n" {
				t.Errorf("a wrapped command: %s, %v", out, err)
			}
		})
		all.Wait()
		for range 2 {
			all.Go(func() {
				if err := box.Close(); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		said, err := exec.Command("find", os.Getenv("HOME"), "-name", "supervisor.err", "-print", "-exec", "cat", "{}", ";").Output()
		if err != nil || strings.Count(string(said), "\n") != 1 {
			t.Errorf("the supervisor said: %s, %v", said, err)
		}
	})
}

func TestModuleOutsideTheRepository(t *testing.T) {
	lab.Slow(t)
	t.Parallel()
	l := lab.New(t)
	repository, _ := os.Getwd()
	module, program := t.TempDir(), l.Path("~/agent")
	// The lab has no network. With paddock's own requirements listed, go needs no module that the build did not fetch.
	if out, err := exec.Command("cp", "testdata/outside/main.go", "go.mod", "go.sum", module).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	const path = "github.com/paddock-sandbox/paddock"
	var built []byte
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/agent", "-require=" + path + "@v0.0.0", "-replace=" + path + "=" + repository},
		{"build", "-trimpath", "-o", program},
		{"version", "-m", program},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = module, append(os.Environ(), "GOFLAGS=-buildvcs=false", "GOPROXY=off", "GOSUMDB=off", "GOWORK=off", "CGO_ENABLED=0")
		var err error
		if built, err = cmd.CombinedOutput(); err != nil {
			t.Fatalf("go %s: %v\n%s", args[0], err, built)
		}
	}
	for _, heavy := range []string{"modelcontextprotocol", "cobra"} {
		if strings.Contains(string(built), heavy) {
			t.Errorf("a program that imports paddock gets %s", heavy)
		}
	}
	l.Setenv("PATH", strings.Join([]string{"/usr/bin", "/bin"}, string(filepath.ListSeparator)))
	l.WriteFile("~/private", "the user's")
	if got := l.Run(program).OK(); got != "available: <nil>\nwrapped: 1\nexec: from the agent\nprivate: true" {
		t.Errorf("it printed:\n%s", got)
	}
	l.Setenv("FORGET_MAIN", "1")
	if r := l.Run(program); r.Status != 1 || strings.Count(r.Stdout+r.Stderr, "paddock.Main was not called") != 2 {
		t.Error(r)
	}
	l.Eventually("all its processes to end", func() bool { return len(l.Processes()) == 0 })
}

func TestSharedPathIsNotSplit(t *testing.T) {
	lab.AsProgram(t, func(l *lab.Lab) {
		l.WriteFile("~/private/key", "")
		l.WriteFile("~/10:30/notes", "")
	}, func() {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		home := os.Getenv("HOME")
		// To a program that cleans it, the second lies in /srv/approved.
		for path, allowed := range map[string]bool{home + "/10:30": true, home + "/private:" + strings.Repeat("/..", 16) + "/srv/approved/x": false} {
			job := paddock.Job{Args: []string{"true"}}
			_, asAccess := (&paddock.Config{}).Command(ctx, job, paddock.Access{Read: []string{path}})
			_, asShare := (&paddock.Config{Shares: []paddock.Share{{Path: path}}}).Command(ctx, job, paddock.Access{})
			if (asAccess == nil) != allowed || (asShare == nil) != allowed {
				t.Errorf("%s: %v; %v", path, asAccess, asShare)
			}
		}
	})
}
