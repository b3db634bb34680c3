package sandbox

import (
	"strconv"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/terminal/menu"
)

func TestTheMenuAllowsOnlyOneHost(t *testing.T) {
	for rule, want := range map[string]bool{
		"a.test": true, "a.test:22": true, "203.0.113.9": true, "*": false, "*.test": false, "0.0.0.0/0": false, "a.test/**": false, "\x1b[2J": false,
	} {
		if got := refusalOf(gateway.Event{Host: rule, Allow: []string{rule}}); got.Allowable != want {
			t.Errorf("%q gives %+v", rule, got)
		}
	}
	if got := refusalOf(gateway.Event{Host: "a.test", Rule: "deny a.test", Allow: []string{"a.test"}}); got.Allowable {
		t.Errorf("a denied host gives %+v", got)
	}
}

func TestRefusalsAreLimited(t *testing.T) {
	var l refusalList
	for i := range 2 * maxRefusals {
		l.add(menu.Refusal{Target: strconv.Itoa(i)})
		l.add(menu.Refusal{Target: "often"})
	}
	got, err := l.list(t.Context(), time.Time{})
	if err != nil || len(got) != maxRefusals || got[0].Count != 2*maxRefusals {
		t.Errorf("got %d refusals, starting with %+v: %v", len(got), got[0], err)
	}
}
