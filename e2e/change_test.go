package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// A resident is a shell that stays inside. Unlike an exec, asking it brings no news of the rules.
type resident struct {
	cmd   *lab.Cmd
	input io.WriteCloser
	asked int
}

func reside(t *testing.T, l *lab.Lab, args ...string) *resident {
	t.Helper()
	r := &resident{cmd: l.Command("paddock", args...)}
	var err error
	if r.input, err = r.cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	r.cmd.Start()
	r.run("true")
	return r
}

// run returns what a line of shell printed.
func (r *resident) run(script string) string {
	r.asked++
	begin, end := fmt.Sprintf("<%d>", r.asked), fmt.Sprintf("</%d>", r.asked)
	fmt.Fprintf(r.input, "echo '%s'; { %s; } 2>&1; echo '%s'\n", begin, script, end)
	r.cmd.WaitFor(end)
	_, output, _ := strings.Cut(r.cmd.Output(), begin)
	output, _, _ = strings.Cut(output, end)
	return strings.TrimSpace(output)
}

func (r *resident) statuses(urls string) string {
	return r.run("for url in " + urls + "; do curl -so /dev/null -w '%{http_code} ' $url; done")
}

func (r *resident) leave() lab.Result {
	r.input.Close()
	return r.cmd.Wait()
}

func TestChangeAgentsJoinWithTheirKeys(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	// Only the end of a value is repeated, so that it is not swapped back.
	tell := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "got ", strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer made-up-71c3-"))
	})
	for _, name := range []string{"api.anthropic.com", "api.openai.com", "api.example", "other.example"} {
		l.Serve(name, tell)
	}
	local, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer local.Close()
	go func() { _ = http.Serve(local, tell) }()
	for _, name := range []string{"claude", "codex"} {
		l.WriteFile("~/bin/"+name, "#!/bin/sh\nexec sh")
	}
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.WriteFile("~/.config/paddock/paddock.mod", `sandbox ( secrets ( TOKEN api.example from "echo >>`+l.Path("~/runs")+`; echo made-up-71c3-commanded" ) )`)
	l.Paddock("up").OK()
	defer l.Paddock("down")
	join := func(agent string, env ...string) *resident {
		for i := 0; i < len(env); i += 2 {
			l.Setenv(env[i], env[i+1])
			defer l.Unsetenv(env[i])
		}
		return reside(t, l, agent)
	}
	calls := func(r *resident, key, url, want string) {
		t.Helper()
		mustHave(t, r.run(`curl -sS -H "Authorization: Bearer $`+key+`" `+url), want)
	}
	says(t, l, "paddock exec -- curl -s https://api.anthropic.com", "no rule allows it")

	claude := join("claude", "ANTHROPIC_API_KEY", "made-up-71c3-first")
	codex := join("codex", "OPENAI_API_KEY", "made-up-71c3-second")
	l.Paddock("net", "deny", "unrelated.example").OK()
	calls(claude, "ANTHROPIC_API_KEY", "https://api.anthropic.com", "got first")
	calls(codex, "OPENAI_API_KEY", "https://api.openai.com", "got second")
	calls(claude, "ANTHROPIC_API_KEY", "https://api.openai.com", "got Bearer paddock-stand-in")
	calls(codex, "TOKEN", "https://api.example", "got commanded")

	join("claude", "ANTHROPIC_API_KEY", "made-up-71c3-newer").leave()
	calls(claude, "ANTHROPIC_API_KEY", "https://api.anthropic.com", "got newer")
	routed := join("claude", "ANTHROPIC_API_KEY", "made-up-71c3-routed", "ANTHROPIC_BASE_URL", "http://"+local.Addr().String())
	calls(routed, "ANTHROPIC_API_KEY", "$ANTHROPIC_BASE_URL", "got routed")
	calls(claude, "ANTHROPIC_API_KEY", "https://api.anthropic.com", "got newer")

	wantRefusal(t, l.Sh(`BAD=$(printf 'a\nb') paddock exec --deny api.openai.com --secret BAD@other.example -- true`), "line break")
	mustHave(t, codex.statuses("https://api.openai.com https://other.example"), "200 403")
	l.Sh("GOOD=made-up-71c3-flag paddock exec --deny api.openai.com --secret GOOD@other.example -- true").OK()
	mustHave(t, codex.statuses("https://api.openai.com https://other.example"), "403 200")
	l.Paddock("exec", "--", "true", "made-up-71c3-second").OK()

	if seen := claude.run(`env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rsa -D skip 71c3 "$HOME" /run /tmp`); strings.Contains(seen, "up-71c3") {
		t.Errorf("a value is inside: %s", seen)
	}
	if runs := l.ReadFile("~/runs"); runs != "\n" {
		t.Errorf("the command ran %d times", len(runs))
	}
	for _, r := range []*resident{claude, codex, routed} {
		r.leave().OK()
	}
	l.Paddock("down").OK()
	log := l.Paddock("log", "--json").OK()
	if mustHave(t, log, `"event":"command","agent":"codex"`); strings.Contains(log, "71c3-") {
		t.Errorf("a value is in the log: %s", log)
	}
}

func TestChangeEditsReachRunningSandboxes(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	l.Host("a.example", "b.example", "c.example", "d.example").HTTP(80, lab.Text("hello"))
	var list atomic.Value
	list.Store("unrelated.example\n")
	l.Serve("lists.example", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, list.Load()) }))
	apply := func(blocks string) lab.Result { return l.Sh(`echo "$1" | paddock apply -f -`, blocks) }
	apply("policy base ( allow a.example )\npolicy ads ( source https://lists.example/ )\nnamespace work ( network ( use base ads ) )").OK()
	l.Paddock("up", "work/one").OK()
	defer l.Paddock("down", "work/one")
	one, two := reside(t, l, "exec", "work/one", "--", "sh"), reside(t, l, "exec", "-s", "work/two", "--", "sh")
	want := func(ofOne, ofTwo string) {
		t.Helper()
		const urls = "a.example b.example c.example"
		if a, b := one.statuses(urls), two.statuses(urls); a != ofOne || b != ofTwo {
			t.Errorf("want %s and %s, got %s and %s", ofOne, ofTwo, a, b)
		}
	}
	mustHave(t, one.run("curl -s b.example"), "paddock net allow -s work/one b.example\n")
	l.Sh("paddock net allow -s work/one b.example && paddock net deny -s work/two a.example").OK()
	want("200 200 403", "403 403 403")
	l.Sh("paddock net remove -s work/one b.example && paddock net remove -s work/two a.example").OK()
	want("200 403 403", "200 403 403")
	apply("policy base ( allow a.example b.example )").OK()
	want("200 200 403", "200 200 403")
	list.Store("b.example\n")
	l.Paddock("policy", "refresh", "ads").OK()
	want("200 403 403", "200 403 403")

	// An open rule waits for a start on a terminal, and holds up nothing else.
	mustHave(t, apply("namespace work ( network (\nuse base ads\nallow c.example *.com\n) )").Stderr, "nobody has confirmed for the sandbox work/two")
	want("200 403 200", "200 403 200")
	mustHave(t, one.run("curl -s example.com"), "no rule allows it")

	apply("namespace work ( network ( use base ads ) )\npolicy ads (\nsource https://lists.example/\nrefresh 1s\n)").OK()
	list.Store("a.example\n")
	l.Eventually("the list to be fetched when it is due", func() bool { return one.statuses("a.example b.example") == "403 200" })

	says(t, l, "paddock policy delete --force base", "work/one is running, and could not follow", "work/two is running", "no policy base")
	says(t, l, "paddock namespace delete --force work", "work/one is running, and could not follow", "no namespace work")
	mustHave(t, one.statuses("b.example c.example"), "200 403")
	one.leave().OK()
	two.leave().OK()
}

func TestChangeCutsOpenConnections(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	l.Setenv("TOKEN", "made-up-value")
	next := make(chan struct{})
	stream := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "begun")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-next:
			fmt.Fprintln(w, "survived")
		case <-r.Context().Done():
		}
	})
	hosts := map[string]*lab.Host{}
	for _, name := range []string{"denied", "removed", "address", "bound", "keyed", "keyed-address", "kept", "keyed-kept"} {
		hosts[name] = l.Serve(name+".example", stream)
	}
	l.Sh("paddock net allow denied.example removed.example address.example bound.example kept.example").OK()
	inside := reside(t, l, "exec", "--secret", "TOKEN@keyed.example,keyed-address.example,keyed-kept.example", "--", "sh")
	fetches := map[string]string{"claimed": "-H 'Host: claimed.example' http://kept.example"}
	l.Paddock("net", "allow", "claimed.example").OK()
	for name := range hosts {
		fetches[name] = "https://" + name + ".example"
	}
	for name, arguments := range fetches {
		inside.run(fmt.Sprintf("(curl -sN %s; echo ended $?) >%s & :", arguments, name))
	}
	has := func(name, text string) {
		t.Helper()
		l.Eventually(name+" to say "+text, func() bool { return l.Exists(name) && strings.Contains(l.ReadFile(name), text) })
	}
	for name := range fetches {
		has(name, "begun")
	}
	l.Paddock("net", "deny", "denied.example", "claimed.example", hosts["address"].Addr.String(), hosts["keyed-address"].Addr.String()).OK()
	l.Paddock("net", "remove", "removed.example").OK()
	// Nobody has left since the cuts, so this user is the one who is told of them.
	told := l.Paddock("exec", "--secret", "TOKEN@bound.example", "--", "true")
	mustHave(t, told.Stderr, "cut a connection to denied.example:443", "given a secret")
	for _, name := range []string{"denied", "removed", "address", "bound", "claimed"} {
		has(name, "ended")
	}
	has("keyed-address", "ended")
	l.Paddock("exec", "--deny", "keyed.example", "--", "true").OK()
	has("keyed", "ended")
	close(next)
	has("kept", "survived\nended 0")
	has("keyed-kept", "survived\nended 0")

	mustHave(t, inside.run("curl -s other.example"), "paddock net allow other.example\n")
	last := inside.leave()
	if mustHave(t, last.Stderr, "refused other.example"); strings.Contains(last.Stderr, "denied.example") {
		t.Errorf("the last user was told again: %v", last)
	}
	log := l.Paddock("log").OK()
	for name := range fetches {
		cut := false
		for line := range strings.Lines(log) {
			cut = cut || strings.Contains(line, "cut") && strings.Contains(line, " "+name+".example")
		}
		if name != "kept" && (cut == (name == "keyed-kept") || name != "keyed-kept" && strings.Contains(l.ReadFile(name), "ended 0")) {
			t.Errorf("%s: %q, and the log has a cut: %v\n%s", name, l.ReadFile(name), cut, log)
		}
	}
}

func TestChangeQuarantineIsToldOnce(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	l.InitGit()
	l.Paddock("up").OK()
	defer l.Paddock("down")
	mustHave(t, l.Paddock("exec", "--", "sh", "-c", "echo planted >.mcp.json").Stderr, ".mcp.json")
	if r := l.Paddock("exec", "--", "true"); r.Stderr != "" {
		t.Errorf("the next user was told again: %v", r)
	}
	wantLife(t, l, "running")
}
