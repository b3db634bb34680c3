package lab_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUserIsOrdinary(t *testing.T) {
	t.Parallel()
	t.Run("files", func(t *testing.T) {
		l := lab.New(t)
		l.WriteFile("a/script", "#!/bin/sh\nwhoami; stat -c %U \"$0\" > /dev/stdout; pwd\n")
		equal(t, l.Run("a/script").OK(), l.User+"\n"+l.User+"\n"+l.Project)
	})
	t.Run("capabilities", func(t *testing.T) {
		l := lab.New(t)
		empty := "4"
		if l.UID == 0 {
			empty = "2" // root has its permitted and effective sets
		}
		equal(t, l.Sh("grep -cE '^Cap(Inh|Prm|Eff|Amb):.0+$' /proc/self/status").OK(), empty)
	})
}

func TestRoot(t *testing.T) {
	t.Parallel()
	l := lab.NewAsRoot(t)
	equal(t, l.Sh("id -u; echo ~root").OK(), "0\n"+l.Home)
}

func TestOnlyTheLabHasRoutes(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	// The table is in hexadecimal, lowest byte first: 203.0.113.0.
	equal(t, l.Sh("tail -n +2 /proc/net/route | cut -f 2 | uniq").OK(), "007100CB")
}

func TestTwoLabsShareAName(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	labs := []*lab.Lab{lab.New(t), lab.New(t)}
	for _, l := range labs {
		l.Serve("api.example.com", lab.Text(l.Home))
	}
	for _, l := range labs {
		if queries := l.Queries(); len(queries) != 0 {
			t.Errorf("saw another lab's queries: %v", queries)
		}
		equal(t, l.Run("curl", "-sS", "https://api.example.com").OK(), l.Home)
		if !slices.Contains(l.Queries(), lab.Query{Name: "api.example.com", Type: "A"}) {
			t.Errorf("queries: %v", l.Queries())
		}
	}
}

func TestProtocols(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	describe := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprint(w, r.Proto, " ", client)
	})
	l.Serve("example.com", describe).HTTPS1(8443, describe)
	l.HostV6("six.example.com").HTTPS(443, describe)
	for url, want := range map[string]string{
		"http://example.com":       "HTTP/1.1 " + lab.MachineV4,
		"https://example.com":      "HTTP/2.0 " + lab.MachineV4,
		"https://example.com:8443": "HTTP/1.1 " + lab.MachineV4,
		"https://six.example.com":  "HTTP/2.0 " + lab.MachineV6,
	} {
		equal(t, l.Run("curl", "-sS", url).OK(), want)
	}
}

func TestRawTCP(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Host("db.example.com").TCP(5432, func(conn *net.TCPConn) { fmt.Fprint(conn, "ready") })
	conn, err := l.Dial(t.Context(), "tcp", "db.example.com:5432")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	greeting, _ := io.ReadAll(conn)
	equal(t, string(greeting), "ready")
}

func TestRecordsChange(t *testing.T) {
	t.Parallel()
	lab.Need(t, "dig")
	l := lab.New(t)
	l.AddRecords("www.example.com", "CNAME example.com.")
	for _, text := range []string{`"one"`, `"two"`} {
		l.SetRecords("example.com", "TXT "+text, "MX 10 mail.example.com.")
		equal(t, l.Run("dig", "+short", "TXT", "www.example.com").OK(), "example.com.\n"+text)
	}
}

func TestGitServerTakesALargePush(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	server := l.GitServer("acme/shop.git")
	l.Host("git.example.com").HTTPS1(443, server)
	l.Sh("head -c 2000000 /dev/urandom > large").OK()
	l.InitGit()
	l.Run("git", "push", "https://git.example.com/acme/shop.git", "main").OK()
	equal(t, server.Git("acme/shop.git", "rev-parse", "main"), l.Run("git", "rev-parse", "HEAD").OK())
}

func TestProcessesEndWithTheTest(t *testing.T) {
	t.Parallel()
	outer := lab.New(t)
	var left []int
	t.Run("leaves one", func(t *testing.T) {
		cmd := lab.New(t).Command("sh", "-c", "sleep 600 >&- 2>&- & echo started; wait").Start()
		cmd.WaitFor("started")
		left = lab.Descendants(cmd.Process.Pid)
		cmd.Signal(syscall.SIGKILL)
		if r := cmd.Wait(); r.Status != -9 || len(left) != 1 || lab.State(left[0]) == "" {
			t.Fatalf("descendants %v of %v", left, r)
		}
	})
	outer.Eventually("the process to end", func() bool { return len(left) == 0 || lab.State(left[0]) == "" })
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	term := lab.New(t).Terminal()
	term.Resize(70, 20)
	term.Type("until stty size | grep 70; do sleep 0.05; done; echo $((6*7));")
	if screen := term.WaitFor("42"); !strings.Contains(screen, "20 70") {
		t.Error(screen)
	}
	term.WaitForPrompt()
}
