package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// logLab keeps the state where a test can find it, and returns the log's directory for the sandbox "box".
func logLab(t *testing.T, tools ...string) (l *lab.Lab, dir string) {
	t.Parallel()
	lab.Need(t, tools...)
	l = lab.New(t)
	l.Setenv("PADDOCK_HOME", l.Path("~/paddock"))
	return l, l.Path("~/paddock/state/sandboxes/default/box/log")
}

// logHas wants, for each list of words, a line that holds them all.
func logHas(t *testing.T, output string, lines ...[]string) {
	t.Helper()
	for _, words := range lines {
		if !slices.ContainsFunc(strings.Split(output, "\n"), func(line string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
		}) {
			t.Errorf("no line holds %q:\n%s", words, output)
		}
	}
}

func TestLogTellsOfARun(t *testing.T) {
	l, dir := logLab(t, "curl", "sha256sum")
	const value = "sk-made-up-0b7e44c1"
	l.Setenv("KEY", value)
	for _, name := range []string{"api.example", "plain.example", "docs.example"} {
		l.Serve(name, lab.Text("hello"))
	}
	l.SetRecords("intranet.example", "A 10.1.2.3")
	l.WriteFile("job.sh", `
		curl -s -H "X-Api-Key: $KEY" -d made-up-body 'https://api.example/v1/`+value+`?q=made-up-query'
		curl -s https://plain.example https://docs.example/private http://no.example http://no.example http://intranet.example
		echo {} > .mcp.json
		test -e `+dir+` || exit 3`)
	run := l.Paddock("run", "-s", "box", "--secret", "KEY@api.example", "--allow", "plain.example", "--allow", "intranet.example",
		"--allow", "docs.example/public/**", "--", "sh", "job.sh", "--token", "made-up-token", "https://me:made-up-password@x.example/?made-up-query", "\x1b[2J")
	if run.Status != 3 {
		t.Fatal(run)
	}
	l.Paddock("restore", "-s", "box", ".mcp.json").OK()
	l.Paddock("run", "-s", "box", "--level", "none", "--", "true").OK()

	logHas(t, l.Paddock("log", "box").OK(),
		[]string{"start", "level standard", l.Project},
		[]string{"command", "sh job.sh --token '[hidden]'", `\x1b[2J`},
		[]string{"request", "POST api.example:443/v1/[hidden] status 200 secret KEY"},
		[]string{"allowed", `plain.example:443 by "allow plain.example"`},
		[]string{"refused", "no.example:80: no rule allows it"},
		[]string{"guard", "quarantined", ".mcp.json"},
		[]string{"guard", "restored", ".mcp.json"},
		[]string{"exit", "status 3"},
		[]string{"start", "level none"},
		[]string{"exit", "status 0"},
	)
	stored := l.ReadFile(dir + "/000001.jsonl")
	if strings.Contains(stored, "made-up") || l.Paddock("log", "-s", "box", "--json").Stdout != stored {
		t.Errorf("the log holds what it must not, or --json differs from it:\n%s", stored)
	}
	logHas(t, stored, []string{`"event":"close"`, `"host":"plain.example"`, `"sent":`, `"received":`})

	denied := l.Paddock("log", "box", "--denied").OK()
	logHas(t, denied,
		[]string{"no.example  2 times, last at "},
		[]string{"  paddock net allow -s box no.example"},
		[]string{"  paddock net allow -s box 10.1.2.3:80"},
	)
	var groups []struct{ Host string }
	if err := json.Unmarshal([]byte(l.Paddock("log", "box", "--denied", "--json").OK()), &groups); err != nil || len(groups) != 3 {
		t.Errorf("groups: %v, %v\n%s", groups, err, denied)
	}
	for line := range strings.Lines(denied) {
		if strings.HasPrefix(line, "  paddock net allow") {
			l.Sh(line).OK()
		}
	}
	if got := l.Paddock("run", "-s", "box", "--", "curl", "-s", "https://docs.example/private").OK(); got != "hello" {
		t.Errorf("the pasted rule does not allow the request: %s", got)
	}
	logHas(t, l.Paddock("log", "box").OK(), []string{"rules", "no.example"}, []string{"rules", "docs.example/private GET"})

	// The script in the manual must agree with --verify.
	page, err := os.ReadFile("../docs/design/audit-log.md")
	if err != nil {
		t.Fatal(err)
	}
	_, script, _ := strings.Cut(string(page), "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	byHand := func() string { return l.Sh(`cd "$1"; `+script, dir).OK() }
	if hash := byHand(); len(hash) != 64 || !strings.HasSuffix(l.Paddock("log", "box", "--verify").OK(), hash) {
		t.Errorf("the script printed %q", hash)
	}
	l.WriteFile(dir+"/000001.jsonl", strings.Replace(stored, "job.sh", "fun.sh", 1))
	if r := l.Paddock("log", "box", "--verify"); r.Status != 1 || !strings.Contains(r.Stdout, "000001.jsonl:2: ") || !strings.Contains(byHand(), "broken") {
		t.Errorf("an edit went unseen: %v", r)
	}
}

func TestLogFollowsAndSurvivesAKill(t *testing.T) {
	l, dir := logLab(t, "curl", "prlimit")
	if r := l.Paddock("log", "box"); r.Status != 125 || !strings.Contains(r.Stderr, "no sandbox box") {
		t.Error(r)
	}
	l.Sh(`for i in 1 2 3 4; do paddock run -s box --level none -- true & done; wait`).OK()
	all, refusals := l.Command("paddock", "log", "box", "-f").Start(), l.Command("paddock", "log", "box", "-f", "--denied").Start()
	refusals.WaitFor("nothing was refused")
	run := l.Command("paddock", "run", "-s", "box", "--", "sh", "-c", "curl -s http://late.example; exec sleep 600").Start()
	all.WaitFor("late.example:80")
	refusals.WaitFor("paddock net allow -s box late.example")
	run.Signal(syscall.SIGKILL)
	run.Wait()
	for _, follower := range []*lab.Cmd{all, refusals} {
		follower.Signal(syscall.SIGINT)
		follower.Wait()
	}
	if strings.Contains(refusals.Output(), "command") {
		t.Errorf("--denied shows more than refusals:\n%s", refusals.Output())
	}
	logHas(t, l.Sh("paddock log box -f | head -1").OK(), []string{"start"})

	file := filepath.Join(dir, "000001.jsonl")
	l.WriteFile(file, l.ReadFile(file)+`{"v":1,"se`)
	logHas(t, l.Paddock("log", "box", "--verify").OK(), []string{"intact"}, []string{"unfinished"})
	l.Paddock("run", "-s", "box", "--level", "none", "--", "true").OK()
	logHas(t, l.Sh("paddock log box && paddock log box --verify").OK(), []string{"repair", "removed 10 bytes"}, []string{"intact"})

	// A limit on the size of files cuts a write short as a full disk does. This leaves room for the start alone.
	room := strconv.Itoa(len(l.ReadFile(file)) + 400)
	full := l.Run("prlimit", "--fsize="+room, "paddock", "run", "-s", "box", "--level", "none", "--", "echo", strings.Repeat("long", 100))
	if full.Status != 125 || full.Stdout == "" || !strings.Contains(full.Stderr, "the audit log lacks ") {
		t.Errorf("a run that fills the disk: %v", full)
	}
	l.Sh("paddock run -s box --level none -- true && paddock log box --verify").OK()

	l.Sh(`rm -r "$1" && touch "$1"`, dir).OK()
	for _, level := range []string{"standard", "none"} {
		r := l.Paddock("run", "-s", "box", "--level", level, "--", "echo", "ran")
		if r.Status != 125 || r.Stdout != "" || !strings.Contains(r.Stderr, fmt.Sprintf("audit log: open %s", dir)) {
			t.Errorf("a start with no log: %v", r)
		}
	}
}

func TestLogTellsOfPushes(t *testing.T) {
	l, _ := logLab(t, "git")
	l.Serve("forge.example", l.GitServer("acme/shop.git"))
	l.WriteFile("paddock.mod", "sandbox (\nnetwork ( allow forge.example )\ngit ( push forge.example/acme/shop agent/* )\n)\n")
	l.InitGit()
	l.Sh(`paddock trust && paddock run -- sh -c 'git push $0 main:agent/x && ! git push $0 main' https://forge.example/acme/shop.git`).OK()
	logHas(t, l.Paddock("log").OK(),
		[]string{" push  ", "forge.example/acme/shop refs/heads/agent/x"},
		[]string{" refused ", "push forge.example/acme/shop refs/heads/main"},
	)
}
