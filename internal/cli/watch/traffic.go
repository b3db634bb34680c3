package watch

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/audit"
)

const (
	// maxEntries is how many lines are kept for each sandbox.
	maxEntries = 500
	// A pulse has so many beats of so many seconds.
	beats, beatSeconds = 12, 5
)

// An entry is one line of traffic: an event, its repeats, and the bytes of the connections that it opened.
type entry struct {
	sandbox           string
	at                time.Time
	label, what, note string
	style             style
	refused           bool
	// opened is the host and port, if a connection was made.
	opened         string
	count          int64
	sent, received int64
}

func entryOf(sandbox string, e audit.Event) entry {
	n := entry{
		sandbox: sandbox, at: e.Time, label: e.Label(), note: e.Reason, style: faint,
		refused: e.Verdict == audit.Refused, count: max(1, e.Count),
	}
	switch {
	case n.refused, e.Kind == audit.Lost:
		n.style = red
	case e.Verdict == audit.Failed, e.Kind == audit.Guard:
		n.style = yellow
	case e.Kind == audit.Connection:
		n.style, n.opened = green, fmt.Sprint(e.Host, ":", e.Port)
	case e.Verdict == audit.Allowed:
		n.style = cyan
	case e.Kind == audit.Approval, e.Kind == audit.Rules:
		n.style = magenta
	}
	if e.Reason, e.Remedy, e.Count = "", "", 0; e.Kind != audit.Rules {
		e.Rule, e.Layer = "", ""
	}
	n.what = e.Detail()
	return n
}

// add takes an event from a sandbox's log.
func (r *row) add(e audit.Event) {
	if e.Kind == audit.Close {
		closed := fmt.Sprint(e.Host, ":", e.Port)
		for i, n := range slices.Backward(r.entries) {
			if n.opened == closed {
				r.entries[i].sent, r.entries[i].received = n.sent+e.Sent, n.received+e.Received
				break
			}
		}
		return
	}
	n := entryOf(r.id.String(), e)
	if e.Verdict != "" {
		r.pulse.add(e.Time, n.count, n.refused)
	}
	if len(r.entries) > 0 {
		if last := &r.entries[len(r.entries)-1]; last.label == n.label && last.what == n.what && last.note == n.note {
			last.at, last.count = n.at, last.count+n.count
			return
		}
	}
	r.entries = append(r.entries[max(0, len(r.entries)+1-maxEntries):], n)
}

// latest returns the last entries that the user has asked to see, oldest first.
func (b *board) latest(most int) (all []entry) {
	for _, r := range b.rows {
		from := len(all)
		for _, n := range slices.Backward(r.entries) {
			if len(all)-from == most || b.chosen != nil && b.chosen != r {
				break
			} else if n.refused || !b.onlyRefused {
				all = append(all, n)
			}
		}
		slices.Reverse(all[from:])
	}
	slices.SortStableFunc(all, func(x, y entry) int { return x.at.Compare(y.at) })
	return all[max(0, len(all)-most):]
}

func (n entry) draw(nameWidth, columns int, now time.Time) line {
	when := n.at.Local().Format(time.TimeOnly)
	if now.Sub(n.at) > 24*time.Hour {
		when = n.at.Local().Format("Jan _2")
	}
	left := join(faint.of(when).fit(10), plain.of(n.sandbox).fit(nameWidth), gap(2), n.style.of(n.label).fit(10), plain.of(n.what))
	if n.count > 1 {
		left = join(left, bold.of(fmt.Sprint(" ×", n.count)))
	}
	var right line
	if n.sent+n.received > 0 {
		right = faint.of(fmt.Sprintf(" ↑ %7s  ↓ %7s", size(n.sent), size(n.received)))
	}
	if n.note != "" {
		left = join(left, faint.of("  "+n.note))
	}
	return spread(left, right, columns, plain, " ")
}

func size(bytes int64) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for value >= 999.5 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	if value < 9.95 && units[0] != "B" {
		return fmt.Sprintf("%.1f %s", value, units[0])
	}
	return fmt.Sprintf("%.0f %s", value, units[0])
}

// A pulse counts a sandbox's connections and requests over the last minute.
type pulse [beats]beat

type beat struct {
	number, count int64
	refused       bool
}

func (p *pulse) add(at time.Time, count int64, refused bool) {
	number := max(0, at.Unix()/beatSeconds)
	b := &p[number%beats]
	if b.number < number {
		*b = beat{number: number}
	}
	if b.number == number {
		b.count, b.refused = b.count+count, b.refused || refused
	}
}

func (p *pulse) beating(now time.Time) bool {
	return slices.ContainsFunc(p[:], func(b beat) bool { return b.number > now.Unix()/beatSeconds-beats })
}

// draw gives a bar for each beat, which is a step higher for twice as many.
func (p *pulse) draw(now time.Time) (l line) {
	bars := strings.Split("▁▂▃▄▅▆▇█", "")
	for i := range int64(beats) {
		number := max(0, now.Unix()/beatSeconds-beats+1+i)
		b, s := p[number%beats], green
		if b.number != number {
			b, s = beat{}, faint
		} else if b.refused {
			s = red
		}
		l = join(l, s.of(bars[min(bits.Len64(uint64(b.count)), len(bars)-1)]))
	}
	return l
}
