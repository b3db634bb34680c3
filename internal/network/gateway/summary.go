package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	maxTallies      = 1024 // distinct events that are counted
	maxSummaryItems = 10
)

// report counts an event for the summary and passes it to the observer. Connection errors caused by Close are dropped.
func (g *Gateway) report(e Event) {
	if (e.Kind == Unreachable || e.Kind == ProxyFailed) && g.ctx.Err() != nil {
		return
	}
	e = g.withRemedy(e)
	g.summary.add(e)
	if g.observe != nil {
		g.observe(e)
	}
}

// An eventCounter counts the events that Summary reports.
type eventCounter struct {
	mu        sync.Mutex
	tallies   []tally // in order of first occurrence
	index     map[summaryLine]int
	uncounted int
	trusted   map[string]bool // inspected hosts where some client made a request
}

type summaryLine struct {
	kind                   EventKind
	host, headline, remedy string
}

type tally struct {
	summaryLine
	count int
}

func (l *eventCounter) add(e Event) {
	failedRenewal := e.Kind == Renewed && e.Reason != ""
	if !failedRenewal && !slices.Contains([]EventKind{Refused, Cut, Inspected, Distrusted, Abandoned, ProxyFailed}, e.Kind) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.index == nil {
		l.index, l.trusted = map[summaryLine]int{}, map[string]bool{}
	}
	if e.Kind == Inspected {
		if len(l.trusted) < maxTallies {
			l.trusted[e.Host] = true
		}
		return
	}
	line := summaryLine{e.Kind, e.Host, e.headline(), e.Remedy}
	switch i, seen := l.index[line]; {
	case seen:
		l.tallies[i].count++
	case len(l.tallies) < maxTallies:
		l.index[line] = len(l.tallies)
		l.tallies = append(l.tallies, tally{line, 1})
	default:
		l.uncounted++
	}
}

// Summary returns the lines that tell the user what was refused since the last call and what to do about it, or "".
func (g *Gateway) Summary() string {
	l := &g.summary
	l.mu.Lock()
	defer l.mu.Unlock()
	tallies := slices.DeleteFunc(slices.Clone(l.tallies), func(t tally) bool { return t.kind == Abandoned && l.trusted[t.host] })
	slices.SortStableFunc(tallies, func(a, b tally) int { return cmp.Compare(b.count, a.count) })
	var b strings.Builder
	more := l.uncounted
	l.tallies, l.uncounted = nil, 0
	clear(l.index)
	for i, t := range tallies {
		if i >= maxSummaryItems {
			more += t.count
			continue
		}
		b.WriteString("paddock: " + msg.Escape(t.headline))
		if t.count > 1 {
			fmt.Fprintf(&b, " (%d times)", t.count)
		}
		b.WriteString("\n")
		if t.remedy != "" {
			b.WriteString("  " + msg.Escape(t.remedy) + "\n")
		}
	}
	if more > 0 {
		fmt.Fprintf(&b, "paddock: and %d more\n", more)
	}
	return b.String()
}
