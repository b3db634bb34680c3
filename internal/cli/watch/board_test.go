package watch

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

func shop() store.ID { return store.ID{Namespace: store.DefaultNamespace, Name: "shop"} }

func asks(ids ...uint64) (open []supervisor.Question) {
	for _, id := range ids {
		open = append(open, supervisor.Question{ID: id, Host: fmt.Sprint("h", id, ".example.com"), Port: 443})
	}
	return open
}

func flat(lines []line) string {
	var out strings.Builder
	for _, l := range lines {
		for _, s := range l {
			out.WriteString(s.text)
		}
		out.WriteByte('\n')
	}
	return out.String()
}

func TestOnlyAQuestionThatWasReadIsAnswered(t *testing.T) {
	b, now, rows := &board{}, time.Now(), 24
	look := func() {
		_, visible := b.draw(80, rows, now)
		b.markShown(visible, now)
	}
	key := func(why string, after time.Duration, keys string, want uint64) {
		t.Helper()
		now = now.Add(after)
		if q, _, _ := b.handleKey(keyPress{keys, now}); q.ID != want {
			t.Errorf("%s: answered question %d, want %d", why, q.ID, want)
		}
	}
	b.setQuestions(shop(), asks(1))
	key("not drawn yet", time.Minute, "a", 0)
	look()
	key("just drawn", readingTime-1, "a", 0)
	key("a key held down", readingTime/2, "a", 0)
	key("pasted", readingTime, "also", 0)
	b.setQuestions(shop(), asks(3, 2, 1))
	look()
	key("others came later", readingTime, "a", 1)

	now = now.Add(time.Minute)
	b.setQuestions(shop(), asks(3, 2))
	key("replaced, and not drawn yet", time.Minute, "a", 0)
	now = now.Add(time.Minute)
	look()
	key("just moved up", readingTime-1, "a", 0)
	key("moved up, and read", readingTime, "a", 3)
	key("the next", readingTime, "\t", 0)
	look()
	key("the next, read", readingTime, "o", 2)
	rows = 5
	look()
	key("no room to show it", time.Minute, "a", 0)
}

func TestEverySizeFitsAndShowsTheWholeHost(t *testing.T) {
	const hostile = "\x1b]0;x\a\r\n\u202e\x9b日本語"
	now, b := time.Now(), &board{}
	for i := range 30 {
		r := &row{id: store.ID{Namespace: "team", Name: fmt.Sprint(strings.Repeat("n", i), i)}, status: supervisor.Status{
			State: supervisor.Running, Workspace: hostile, Memory: 1 << (2 * i), Sessions: []supervisor.Session{{Title: hostile}},
		}}
		r.addEvent(audit.Event{Time: now, Kind: audit.Request, Verdict: audit.Refused, Host: hostile, Path: hostile, Reason: hostile})
		b.rows, b.selected = append(b.rows, r), r
	}
	host := strings.Repeat("example.com.", 20) + "xn--bad.test"
	b.setQuestions(shop(), []supervisor.Question{{ID: 1, Host: host, Port: 8443, Deadline: now.Add(time.Second)}})
	for _, columns := range []int{1, 2, 9, 31, 32, 50, 80, 200} {
		for _, rows := range []int{1, 2, 3, 8, 13, 15, 16, 17, 18, 24, 70} {
			lines, visible := b.draw(columns, rows, now)
			screen := flat(lines)
			for _, l := range lines {
				if len(lines) != rows || l.width() > columns || strings.Contains(l.encode(false), "\x1b[3") {
					t.Fatalf("at %dx%d it does not fit, or has colour:\n%s", columns, rows, screen)
				}
			}
			if strings.Count(screen, "\n") != rows || strings.ContainsFunc(screen, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				t.Fatalf("not escaped: %q", screen)
			}
			whole := strings.Contains(strings.NewReplacer("│", "", " ", "", "\n", "").Replace(screen), host+":8443")
			if whole != (visible == 1) || columns >= 80 && rows >= 24 && (!whole || !strings.Contains(screen, "may imitate")) {
				t.Fatalf("at %dx%d question %d can be answered:\n%s", columns, rows, visible, screen)
			}
		}
	}
}

func TestTrafficIsBoundedMergedAndFiltered(t *testing.T) {
	now, r := time.Now(), &row{id: shop()}
	b := &board{rows: []*row{r}}
	for i := range 2 * maxEntries {
		r.addEvent(audit.Event{Time: now, Kind: audit.Connection, Verdict: audit.Refused, Host: fmt.Sprint("h", i, ".example.com"), Port: 80})
	}
	for range 3 {
		r.addEvent(audit.Event{Time: now, Kind: audit.Connection, Verdict: audit.Allowed, Host: "example.org", Port: 443})
		r.addEvent(audit.Event{Time: now, Kind: audit.Close, Verdict: audit.Allowed, Host: "example.org", Port: 443, Sent: 100, Received: 1 << 20})
	}
	screen := flat(b.traffic(80, 3, now))
	for _, want := range []string{"h999.example.com:80", "example.org:443 ×3", "300 B", "3.0 MiB"} {
		if !strings.Contains(screen, want) || len(r.entries) != maxEntries {
			t.Errorf("%d entries, and want %q in:\n%s", len(r.entries), want, screen)
		}
	}
	b.handleKey(keyPress{"r", now})
	if screen := flat(b.traffic(80, 3, now)); strings.Contains(screen, "example.org") || !strings.Contains(screen, "h998") {
		t.Errorf("only refusals:\n%s", screen)
	}
}
