package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// awaitQuestion waits until the question about target takes an answer.
func awaitQuestion(l *lab.Lab, term *lab.Terminal, target string) {
	l.Eventually("a question about "+target+" that takes an answer", func() bool {
		_, card, _ := strings.Cut(term.Screen(), "no rule covers this")
		return strings.Contains(card, " "+target+" ") && strings.Contains(card, "[o] once")
	})
}

func TestWatchAnswers(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "tmux", "curl")
	l := lab.New(t)
	l.Host("once.example.com", "stop.example.com", "always.example.com", "never.example.com").HTTP(80, lab.Text("reached"))
	l.SetRecords("private.example.com", "A 127.0.0.1")
	fetch := func(name string, flags ...string) *lab.Cmd {
		return l.Command("paddock", append(append([]string{"exec"}, flags...), "--", "curl", "-sS", name+".example.com")...).Start()
	}
	gets := func(c *lab.Cmd, want string) {
		t.Helper()
		if r := c.Wait(); !strings.Contains(r.Stdout, want) {
			t.Fatalf("want %q: %v", want, r)
		}
	}
	t.Cleanup(func() { l.Paddock("down") })
	term, other := openWatch(l), openWatch(l)
	answer := func(name, key, want string) {
		t.Helper()
		c := fetch(name)
		awaitQuestion(l, term, name+".example.com:80")
		term.Keys(key)
		gets(c, want)
	}

	// The first connection of a sandbox that starts for it is held too, and the watches do not keep that running.
	answer("once", "o", "reached")
	mustHave(t, l.Paddock("status").OK(), "stopped")
	l.Paddock("up").OK()
	answer("once", "n", "no rule allows it")
	answer("stop", "s", "reached")
	term, other = other, term
	answer("always", "a", "reached")
	answer("never", "x", "never.example.com")
	answer("private", "o", "private or this machine's own")
	gets(fetch("never"), `"deny never.example.com:80"`)
	mustHave(t, l.Paddock("net", "list").OK(), "allow always.example.com:80 ", "deny never.example.com:80 ")

	held := fetch("once")
	awaitQuestion(l, term, "once.example.com:80")
	term.Keys("q")
	awaitQuestion(l, other, "once.example.com:80")
	other.Close()
	gets(held, "no rule allows it")
	gets(fetch("once"), "no rule allows it")
	gets(fetch("stop"), "reached")
	l.Paddock("net", "deny", "stop.example.com").OK()
	gets(fetch("stop"), `"deny stop.example.com"`)
	l.Paddock("net", "remove", "stop.example.com").OK()
	l.Paddock("down").OK()
	gets(fetch("stop"), "no rule allows it")
	gets(fetch("always"), "reached")

	openWatch(l)
	gets(fetch("once", "--no-network"), "no rule allows it")

	var decisions []string
	for line := range strings.Lines(l.Paddock("log", "--json").OK()) {
		var e struct{ Event, Action, Host, Rule string }
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Fatal(err)
		} else if e.Event == "approval" || e.Event == "rules" {
			decisions = append(decisions, e.Action+" "+strings.Replace(e.Host+e.Rule, ".example.com", "", 1))
		}
	}
	const want = "once once, not-now once, until-stop stop, allow always:80, always always, deny never:80, never never, " +
		"once private, abandoned once, deny stop, remove stop"
	if got := strings.Join(decisions, ", "); got != want {
		t.Errorf("the log has %s\nwant %s", got, want)
	}
}
