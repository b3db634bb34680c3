package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/audit"
)

// An approvalsFixture runs approvals in a synctest bubble, whose clock advances only when every goroutine is blocked.
type approvalsFixture struct {
	*approvals
	t         *testing.T
	announced bool
	logging   sync.Mutex
	log       []string
}

func atDesk(t *testing.T, name string, test func(*approvalsFixture)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			d := &approvalsFixture{t: t}
			d.approvals = newApprovals(func() bool { return d.announced }, func(e audit.Event) {
				d.logging.Lock()
				defer d.logging.Unlock()
				d.log = append(d.log, e.Detail())
			})
			test(d)
		})
	})
}

func (d *approvalsFixture) dial(host string, port uint16) <-chan bool {
	verdict := make(chan bool, 1)
	go func() { verdict <- d.ask(d.t.Context(), host, port) }()
	synctest.Wait()
	return verdict
}

func (d *approvalsFixture) want(state string, connections ...<-chan bool) {
	d.t.Helper()
	synctest.Wait()
	for _, verdict := range connections {
		got := "held"
		if len(verdict) > 0 {
			got = map[bool]string{true: "allowed", false: "refused"}[<-verdict]
		}
		if got != state {
			d.t.Fatalf("the connection is %s, want %s", got, state)
		}
	}
}

func (d *approvalsFixture) say(answer Answer, saving error) error {
	return d.answer(d.questions()[0].ID, answer, func() error { return saving })
}

func (d *approvalsFixture) logged(want ...string) {
	d.t.Helper()
	if !slices.Equal(d.log, want) {
		d.t.Errorf("logged %q, want %q", d.log, want)
	}
}

func TestAnswers(t *testing.T) {
	for answer, state := range map[Answer]string{Once: "allowed", UntilStop: "allowed", Always: "allowed", NotNow: "refused", Never: "refused", "maybe": "refused"} {
		atDesk(t, string(answer), func(d *approvalsFixture) {
			d.watch()
			first, second, otherPort := d.dial("Example.com.", 443), d.dial("example.com", 443), d.dial("example.com", 80)
			open := d.questions()
			if len(open) != 2 || open[0].Waiting != 2 || open[0].Target() != "example.com:443" {
				d.t.Fatalf("questions: %+v", open)
			}
			if err := d.say(answer, nil); err != nil {
				d.t.Fatal(err)
			}
			d.want(state, first, second)
			d.want("held", otherPort, d.dial("sub.example.com", 443))
			d.want(map[bool]string{true: "allowed", false: "held"}[answer == UntilStop], d.dial("example.com", 443))
			if err := d.answer(open[0].ID, Once, nil); !errors.Is(err, errAlreadyAnswered) {
				d.t.Errorf("a second answer: %v", err)
			}
			d.logged(string(answer) + " example.com:443")
		})
	}
}

func TestApprovalsFailClosed(t *testing.T) {
	atDesk(t, "nobody watches", func(d *approvalsFixture) {
		d.want("refused", d.dial("example.com", 443))
		d.logged()
	})
	atDesk(t, "time runs out", func(d *approvalsFixture) {
		d.watch()
		first := d.dial("example.com", 443)
		time.Sleep(HoldTime - time.Millisecond)
		late := d.dial("example.com", 443)
		d.want("held", first, late)
		time.Sleep(time.Millisecond)
		d.want("refused", first, late)
		d.logged("timeout example.com:443")
	})
	atDesk(t, "the last watcher leaves", func(d *approvalsFixture) {
		_, one := d.watch()
		_, other := d.watch()
		c := d.dial("example.com", 443)
		one()
		d.want("held", c)
		other()
		d.want("refused", c)
		d.logged("abandoned example.com:443")
	})
	atDesk(t, "a watch is open, and has yet to connect", func(d *approvalsFixture) {
		d.announced = true
		c := d.dial("example.com", 443)
		d.want("held", c)
		time.Sleep(watcherArrivalTimeout)
		d.want("refused", c)
		c = d.dial("example.com", 443)
		d.watch()
		time.Sleep(watcherArrivalTimeout)
		d.want("held", c)
	})
	atDesk(t, "saving fails", func(d *approvalsFixture) {
		d.watch()
		c, full := d.dial("example.com", 443), errors.New("the disk is full")
		if err := d.say(Always, full); !errors.Is(err, full) {
			d.t.Errorf("got %v", err)
		}
		d.want("refused", c)
	})
	atDesk(t, "two answer at once", func(d *approvalsFixture) {
		d.watch()
		c := d.dial("example.com", 443)
		id := d.questions()[0].ID
		err := d.answer(id, Never, func() error {
			if err := d.answer(id, Once, nil); !errors.Is(err, errAlreadyAnswered) {
				d.t.Errorf("the second answer: %v", err)
			}
			return nil
		})
		if d.want("refused", c); err != nil {
			d.t.Error(err)
		}
	})
	atDesk(t, "too many", func(d *approvalsFixture) {
		d.watch()
		for i := range maxQuestions {
			d.want("held", d.dial(fmt.Sprint("h", i, ".example.com"), 443))
		}
		d.want("refused", d.dial("example.com", 443))
		d.want("held", d.dial("h0.example.com", 443))
	})
	atDesk(t, "a host that would be a wider rule", func(d *approvalsFixture) {
		d.watch()
		for _, host := range []string{"", "*", "*.example.com", "10.0.0.0/8", "a.com b.com", "exämple.com", "fe80::1%x", "a\x1b[2J.com"} {
			d.want("refused", d.dial(host, 443))
		}
		d.want("refused", d.dial("example.com", 0))
		d.want("held", d.dial("2001:db8::1", 443))
	})
	atDesk(t, "the connection gives up", func(d *approvalsFixture) {
		d.watch()
		ctx, cancel := context.WithTimeout(d.t.Context(), time.Second)
		defer cancel()
		if d.ask(ctx, "example.com", 443) || len(d.questions()) > 0 {
			d.t.Errorf("it was allowed, or left %v", d.questions())
		}
	})
}
