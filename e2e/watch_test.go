package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// openWatch starts paddock watch in a new terminal, with a shell that says afterwards whether that is as it was.
func openWatch(l *lab.Lab) *lab.Terminal {
	term := l.Terminal()
	term.Type(`was=$(stty -g); sh -c 'echo $$ >~/watch.pid; exec paddock watch'; [ "$was" = "$(stty -g)" ] && echo "restored $?"`)
	term.WaitFor("q quit")
	return term
}

// answerWatch presses a key when the question about target takes one.
func answerWatch(l *lab.Lab, term *lab.Terminal, target, key string) {
	l.Eventually("a question about "+target+" that takes an answer", func() bool {
		_, card, _ := strings.Cut(term.Screen(), "no rule covers this")
		return strings.Contains(card, " "+target+" ") && strings.Contains(card, "[o] once")
	})
	term.Keys(key)
}

func TestWatchView(t *testing.T) {
	t.Parallel()
	lab.Need(t, "tmux", "curl")
	l := lab.New(t)
	l.Serve("example.com", lab.Text("hello"))
	if r := l.Paddock("watch"); r.Status != 125 || !strings.Contains(r.Stderr, "needs a terminal") {
		t.Errorf("with no terminal: %v", r)
	}
	term := openWatch(l)
	term.WaitFor("No sandboxes yet")
	for _, name := range []string{"shop", "stuck"} {
		t.Cleanup(func() { l.Paddock("down", name) })
	}
	l.Paddock("up", "-s", "stuck").OK()
	var stuck struct{ PID int }
	if err := json.Unmarshal([]byte(l.Paddock("status", "stuck", "--json").OK()), &stuck); err != nil || stuck.PID == 0 {
		t.Fatal(stuck, err)
	}
	if err := syscall.Kill(stuck.PID, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}

	l.Paddock("up", "-s", "shop", "--allow", "example.com", "--deny", "example.org", "-p", "28517:3000").OK()
	l.Paddock("exec", "-s", "shop", "--", "sh", "-c", "curl -s https://example.com http://example.org # \x1b]2;forged\a").OK()
	term.WaitFor("refused   example.org:80")
	mustHave(t, term.WaitFor("28517→3000"), "allowed   example.com:443", "MiB", `\x1b]2;forged`)
	term.WaitFor("running (unresponsive)")
	term.Resize(60, 12)
	l.Eventually("the footer on the last row", func() bool {
		rows := strings.Split(term.Screen(), "\n")
		return len(rows) == 12 && strings.Contains(rows[0], "paddock watch") && strings.Contains(rows[11], "q quit")
	})
	l.Paddock("down", "shop").OK()
	term.WaitFor("○ shop")

	for _, end := range []func(){
		func() { term.Keys("q") },
		func() { term = openWatch(l); term.Keys("C-c") },
		func() { term = openWatch(l); l.Sh("kill $(cat ~/watch.pid)").OK() },
	} {
		end()
		term.WaitFor("restored 0")
		if modes := term.Show("#{alternate_on} #{cursor_flag} #{wrap_flag}"); modes != "0 1 1" {
			t.Errorf("other screen, cursor, wrapping: %s", modes)
		}
	}
}

func TestWatchAnswers(t *testing.T) {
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
		answerWatch(l, term, name+".example.com:80", key)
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
	term.WaitFor("no rule covers this")
	term.Keys("q")
	other.WaitFor("no rule covers this")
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
