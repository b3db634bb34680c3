package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/text"
)

const (
	maxTallies      = 1024 // distinct events that are counted
	maxSummaryItems = 10
)

// EventKind says what happened.
type EventKind uint8

// The kinds of Event.
const (
	Refused     EventKind = iota // a connection, request or look-up was refused
	Connected                    // a connection is being relayed
	Inspected                    // an inspected connection made its first request
	Unreachable                  // an allowed host could not be reached
	Distrusted                   // a client broke off the handshake on an inspected host
	Abandoned                    // a client left an inspected host without a request
	ProxyFailed                  // the user's proxy made no connection to an allowed host
)

// An Event is one thing that the gateway did. It never holds a secret's value.
type Event struct {
	Kind EventKind
	Host string
	Port uint16 // 0 for a look-up
	// Reason names the rule and its layer, where one decided. Remedy may be empty.
	Reason, Remedy string
}

func (e Event) headline() string {
	where := e.Host
	if e.Port != 0 {
		where = destination{name: e.Host, port: e.Port}.String()
	}
	switch e.Kind {
	case Unreachable, ProxyFailed:
		return "could not reach " + where + ": " + e.Reason
	case Distrusted, Abandoned:
		return "inspects " + where + ", and a client did not go on: " + e.Reason
	default:
		return "refused " + where + ": " + e.Reason
	}
}

func (g *Gateway) report(e Event) {
	if (e.Kind == Unreachable || e.Kind == ProxyFailed) && g.ctx.Err() != nil {
		return
	}
	g.ledger.add(e)
	if g.observe != nil {
		g.observe(e)
	}
}

// A ledger counts the events that the summary needs.
type ledger struct {
	mu        sync.Mutex
	tallies   []tally // in order of first sight
	index     map[Event]int
	uncounted int
	trusted   map[string]bool // inspected hosts where some client made a request
}

type tally struct {
	Event
	count int
}

func (l *ledger) add(e Event) {
	if e.Kind == Connected || e.Kind == Unreachable {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.index == nil {
		l.index, l.trusted = map[Event]int{}, map[string]bool{}
	}
	switch i, seen := l.index[e]; {
	case e.Kind == Inspected:
		if len(l.trusted) < maxTallies {
			l.trusted[e.Host] = true
		}
	case seen:
		l.tallies[i].count++
	case len(l.tallies) < maxTallies:
		l.index[e], l.tallies = len(l.tallies), append(l.tallies, tally{e, 1})
	default:
		l.uncounted++
	}
}

// Summary returns the lines that tell the user what was refused and what to do about it, or "".
func (g *Gateway) Summary() string {
	l := &g.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	tallies := slices.DeleteFunc(slices.Clone(l.tallies), func(t tally) bool { return t.Kind == Abandoned && l.trusted[t.Host] })
	slices.SortStableFunc(tallies, func(a, b tally) int { return cmp.Compare(b.count, a.count) })
	var b strings.Builder
	more := l.uncounted
	for i, t := range tallies {
		if i >= maxSummaryItems {
			more += t.count
			continue
		}
		b.WriteString("paddock: " + text.Escape(t.headline()))
		if t.count > 1 {
			fmt.Fprintf(&b, " (%d times)", t.count)
		}
		b.WriteString("\n")
		if t.Remedy != "" {
			b.WriteString("  " + text.Escape(t.Remedy) + "\n")
		}
	}
	if more > 0 {
		fmt.Fprintf(&b, "paddock: and %d more\n", more)
	}
	return b.String()
}
