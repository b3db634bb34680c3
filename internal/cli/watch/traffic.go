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
	// The activity graph has bucketCount bars, each of which covers bucketSeconds.
	bucketCount   = 12
	bucketSeconds = 5
)

// An entry is one line of traffic. It stands for an event and its immediate repeats, and counts the bytes of the
// connections that they opened.
type entry struct {
	sandbox             string
	at                  time.Time
	label, detail, note string
	style               style
	refused             bool
	// opened is the host and port if the event opened a connection. The event that closes it is matched by this.
	opened         string
	count          int64
	sent, received int64
}

// entryOf converts an event from a sandbox's log to a line of traffic.
func entryOf(sandbox string, event audit.Event) entry {
	item := entry{
		sandbox: sandbox, at: event.Time, label: event.Label(), note: event.Reason, style: faint,
		refused: event.Verdict == audit.Refused, count: max(1, event.Count),
	}
	switch {
	case item.refused, event.Kind == audit.Lost:
		item.style = red
	case event.Verdict == audit.Failed, event.Kind == audit.Guard:
		item.style = yellow
	case event.Kind == audit.Connection:
		item.style = green
		item.opened = fmt.Sprint(event.Host, ":", event.Port)
	case event.Verdict == audit.Allowed:
		item.style = cyan
	case event.Kind == audit.Approval, event.Kind == audit.Rules:
		item.style = magenta
	}
	// Keep the detail short: clear the fields that the entry shows elsewhere, or has no room for.
	event.Reason, event.Remedy, event.Count = "", "", 0
	if event.Kind != audit.Rules {
		event.Rule, event.Layer = "", ""
	}
	item.detail = event.Detail()
	return item
}

// addEvent adds an event from the sandbox's log. An event that closes a connection gets no line of its own: its bytes
// are added to the line that opened it.
func (r *row) addEvent(event audit.Event) {
	if event.Kind == audit.Close {
		closed := fmt.Sprint(event.Host, ":", event.Port)
		for i, item := range slices.Backward(r.entries) {
			if item.opened == closed {
				r.entries[i].sent += event.Sent
				r.entries[i].received += event.Received
				break
			}
		}
		return
	}
	item := entryOf(r.id.String(), event)
	if event.Verdict != "" {
		r.activity.add(event.Time, item.count, item.refused)
	}
	if len(r.entries) > 0 {
		last := &r.entries[len(r.entries)-1]
		isRepeat := last.label == item.label && last.detail == item.detail && last.note == item.note
		if isRepeat {
			last.at = item.at
			last.count += item.count
			return
		}
	}
	r.entries = append(r.entries[max(0, len(r.entries)+1-maxEntries):], item)
}

// latestEntries returns the last limit entries that pass the user's filters, oldest first.
func (b *board) latestEntries(limit int) (all []entry) {
	for _, r := range b.rows {
		if b.selected != nil && b.selected != r {
			continue
		}
		from := len(all)
		for _, item := range slices.Backward(r.entries) {
			if len(all)-from == limit {
				break
			}
			if item.refused || !b.onlyRefused {
				all = append(all, item)
			}
		}
		slices.Reverse(all[from:])
	}
	slices.SortStableFunc(all, func(x, y entry) int { return x.at.Compare(y.at) })
	return all[max(0, len(all)-limit):]
}

func (item entry) draw(nameWidth, columns int, now time.Time) line {
	when := item.at.Local().Format(time.TimeOnly)
	if now.Sub(item.at) > 24*time.Hour {
		when = item.at.Local().Format("Jan _2")
	}
	left := join(faint.of(when).fit(10), plain.of(item.sandbox).fit(nameWidth), gap(2), item.style.of(item.label).fit(10), plain.of(item.detail))
	if item.count > 1 {
		left = join(left, bold.of(fmt.Sprint(" ×", item.count)))
	}
	var right line
	if item.sent+item.received > 0 {
		right = faint.of(fmt.Sprintf(" ↑ %7s  ↓ %7s", formatSize(item.sent), formatSize(item.received)))
	}
	if item.note != "" {
		left = join(left, faint.of("  "+item.note))
	}
	return justify(left, right, columns, plain, " ")
}

// formatSize formats a number of bytes with at most three digits and a unit.
func formatSize(bytes int64) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for value >= 999.5 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	if value < 9.95 && units[0] != "B" {
		return fmt.Sprintf("%.1f %s", value, units[0])
	}
	return fmt.Sprintf("%.0f %s", value, units[0])
}

// An activity counts a sandbox's connections and requests over the last minute. It is a ring of buckets.
type activity [bucketCount]bucket

// A bucket counts the events in one interval. Its number is the Unix time divided by bucketSeconds.
type bucket struct {
	number, count int64
	refused       bool
}

// add counts events at the given time. It ignores them if their bucket has been reused for a later interval.
func (act *activity) add(at time.Time, count int64, refused bool) {
	number := max(0, at.Unix()/bucketSeconds)
	b := &act[number%bucketCount]
	if b.number < number {
		*b = bucket{number: number}
	}
	if b.number == number {
		b.count += count
		b.refused = b.refused || refused
	}
}

// hasRecent reports whether anything was counted in the last minute.
func (act *activity) hasRecent(now time.Time) bool {
	return slices.ContainsFunc(act[:], func(b bucket) bool { return b.number > now.Unix()/bucketSeconds-bucketCount })
}

// draw returns one bar for each bucket. A bar is one step higher for twice as many events, and red if any was refused.
func (act *activity) draw(now time.Time) (drawn line) {
	bars := strings.Split("▁▂▃▄▅▆▇█", "")
	for i := range int64(bucketCount) {
		number := max(0, now.Unix()/bucketSeconds-bucketCount+1+i)
		b, s := act[number%bucketCount], green
		if b.number != number {
			b, s = bucket{}, faint
		} else if b.refused {
			s = red
		}
		drawn = join(drawn, s.of(bars[min(bits.Len64(uint64(b.count)), len(bars)-1)]))
	}
	return drawn
}
