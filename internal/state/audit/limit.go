package audit

import (
	"strings"
	"time"
)

// The sandbox decides how much traffic there is. Each class of it has an allowance of its own, in bytes
// of log, so that a flood of one hides no other and takes hours to rotate the past away.
const (
	burst     = 8 << 20
	perSecond = 2 << 10
	// What is over the allowance is summed for sumPeriod: by host for maxSums hosts, and the rest as one.
	sumPeriod = 10 * time.Second
	maxSums   = 16
	// lineCost is about what a line takes before its texts.
	lineCost = 256
	// maxRepeated bounds the guard events that are remembered, so that their repeats can be summed.
	maxRepeated = 4096
)

// A limiter decides which events get a line of their own, and sums the rest.
type limiter struct {
	allowed, refused, pushes allowance
	// guards holds the repeats of each guard event since the last sums.
	guards map[[2]string]int64
}

type allowance struct {
	spent float64
	at    time.Time
	sums  []Event
}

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

func (a *allowance) admit(e Event) bool {
	a.spent, a.at = max(0, a.spent-e.Time.Sub(a.at).Seconds()*perSecond), e.Time
	if spent := a.spent + float64(cost(e)); spent <= burst {
		a.spent = spent
		return true
	}
	sum := a.sumFor(e)
	sum.Time, sum.Count, sum.Sent, sum.Received = e.Time, sum.Count+1, sum.Sent+e.Sent, sum.Received+e.Received
	return false
}

func (a *allowance) sumFor(e Event) *Event {
	const maxHost = 253
	sum := Event{Kind: e.Kind, Verdict: e.Verdict}
	named := len(e.Host) <= maxHost && size(e.Host) == len(e.Host)
	for i := range a.sums {
		s := &a.sums[i]
		if s.Kind != e.Kind || s.Verdict != e.Verdict {
			continue
		}
		if s.Host == e.Host && s.Port == e.Port && len(s.Secrets) == len(e.Secrets) && strings.Join(s.Secrets, " ") == strings.Join(e.Secrets, " ") ||
			s.Host == "" && (!named || len(a.sums) >= maxSums) {
			return s
		}
	}
	if named && len(a.sums) < maxSums {
		sum.Host, sum.Port, sum.Secrets = e.Host, e.Port, e.Secrets
	}
	a.sums = append(a.sums, sum)
	return &a.sums[len(a.sums)-1]
}

// takeSums returns what was left out since the last call.
func (l *limiter) takeSums(now time.Time) (sums []Event) {
	for _, a := range []*allowance{&l.allowed, &l.refused, &l.pushes} {
		sums, a.sums = append(sums, a.sums...), nil
	}
	for key, count := range l.guards {
		if count > 0 {
			sums = append(sums, Event{Time: now, Kind: Guard, Action: key[0], Path: key[1], Count: count})
		}
	}
	clear(l.guards)
	return sums
}

// cost is no less than what an event takes in the log, and in memory until then.
func cost(e Event) int {
	return lineCost + size(e.Host, e.Method, e.Path, e.Repository, e.Rule, e.Layer, e.Origin, e.Reason, e.Remedy) +
		size(e.Refs...) + size(e.Secrets...) + size(e.Allow...) +
		len(`"",`)*(len(e.Refs)+len(e.Secrets)+len(e.Allow))
}

// size bounds the length of texts once they are escaped and in JSON.
func size(texts ...string) (n int) {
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
