package audit

import (
	"strings"
	"time"
)

// The sandbox controls how much traffic there is, so logging it is rate limited. Each class of traffic has its own
// budget, in bytes of log. A flood in one class therefore hides no other, and takes hours to rotate old events out.
const (
	burstBytes     = 8 << 20
	bytesPerSecond = 2 << 10
	// Events over the budget are summarised every summaryPeriod: by host for the first maxSummaries hosts, and together
	// for the rest.
	summaryPeriod = 10 * time.Second
	maxSummaries  = 16
	// lineCost is the approximate size of a line without its strings.
	lineCost = 256
	// maxRepeated limits the distinct guard events that are remembered in order to count their repeats.
	maxRepeated = 4096
)

// A limiter decides which events get a line of their own, and summarises the others.
type limiter struct {
	allowed, refused, pushes budget
	// guards counts the repeats of each guard event since the last summary, by action and path.
	guards map[[2]string]int64
}

// A budget is a token bucket. spent grows by the cost of each event, up to burstBytes, and drains at bytesPerSecond.
type budget struct {
	spent     float64
	updated   time.Time
	summaries []Event
}

// admit reports whether e gets a line of its own. If not, e is counted for the next summary.
func (l *limiter) admit(e Event) bool {
	switch {
	case e.Kind == Guard:
		key := [2]string{e.Action, e.Path}
		if _, seen := l.guards[key]; seen {
			l.guards[key]++
			return false
		}
		if l.guards == nil {
			l.guards = map[[2]string]int64{}
		}
		if len(l.guards) < maxRepeated {
			l.guards[key] = 0
		}
		return true
	case e.Verdict == "":
		return true
	case e.Verdict == Refused:
		return l.refused.admit(e)
	case e.Kind == Push:
		return l.pushes.admit(e)
	}
	return l.allowed.admit(e)
}

func (a *budget) admit(e Event) bool {
	drained := e.Time.Sub(a.updated).Seconds() * bytesPerSecond
	a.spent = max(0, a.spent-drained)
	a.updated = e.Time
	if spent := a.spent + float64(cost(e)); spent <= burstBytes {
		a.spent = spent
		return true
	}
	sum := a.summaryFor(e)
	sum.Time = e.Time
	sum.Count++
	sum.Sent += e.Sent
	sum.Received += e.Received
	return false
}

// summaryFor returns the summary in which e is counted, and adds one if needed. An event goes into a summary with no
// host if its host is not a plain name, or if there are too many summaries.
func (a *budget) summaryFor(e Event) *Event {
	const maxHost = 253
	sum := Event{Kind: e.Kind, Verdict: e.Verdict}
	named := len(e.Host) <= maxHost && encodedSize(e.Host) == len(e.Host)
	for i := range a.summaries {
		s := &a.summaries[i]
		if s.Kind != e.Kind || s.Verdict != e.Verdict {
			continue
		}
		sameTarget := s.Host == e.Host && s.Port == e.Port &&
			len(s.Secrets) == len(e.Secrets) && strings.Join(s.Secrets, " ") == strings.Join(e.Secrets, " ")
		catchesRest := s.Host == "" && (!named || len(a.summaries) >= maxSummaries)
		if sameTarget || catchesRest {
			return s
		}
	}
	if named && len(a.summaries) < maxSummaries {
		sum.Host, sum.Port, sum.Secrets = e.Host, e.Port, e.Secrets
	}
	a.summaries = append(a.summaries, sum)
	return &a.summaries[len(a.summaries)-1]
}

// takeSummaries returns the summaries of the events that were left out since the last call, and resets them.
func (l *limiter) takeSummaries(now time.Time) (sums []Event) {
	for _, a := range []*budget{&l.allowed, &l.refused, &l.pushes} {
		sums = append(sums, a.summaries...)
		a.summaries = nil
	}
	for key, count := range l.guards {
		if count > 0 {
			sums = append(sums, Event{Time: now, Kind: Guard, Action: key[0], Path: key[1], Count: count})
		}
	}
	clear(l.guards)
	return sums
}

// cost returns an upper bound on the bytes that an event takes in the log, and in memory until it is written.
func cost(e Event) int {
	return lineCost + encodedSize(e.Host, e.Method, e.Path, e.Repository, e.Rule, e.Layer, e.Origin, e.Reason, e.Remedy) +
		encodedSize(e.Refs...) + encodedSize(e.Secrets...) + encodedSize(e.Allow...) +
		len(`"",`)*(len(e.Refs)+len(e.Secrets)+len(e.Allow))
}

// encodedSize returns an upper bound on the length of texts once they are escaped and encoded as JSON.
func encodedSize(texts ...string) (n int) {
	for _, s := range texts {
		n += len(s)
		for i := range len(s) {
			if c := s[i]; c < ' ' || c > '~' {
				n += len(`\\xNN`) - 1
			} else if c == '"' || c == '\\' {
				n++
			}
		}
	}
	return n
}
