package audit

import (
	"cmp"
	"slices"
	"time"
)

// maxAllows bounds the rules that are kept for one host. The newest stay.
const maxAllows = 5

// A Denial sums up what was refused on one host.
type Denial struct {
	// Host is empty for refusals that a flood left only a count of.
	Host  string    `json:"host"`
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
	// Reason and Remedy are those of the last refusal that had a line of its own.
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"`
	// Allow holds the rules that would have let them through, each word by word.
	Allow [][]string `json:"allow"`
}

// Denials reads to the present end, and returns what was refused, the most recent last.
func (r *Reader) Denials() ([]Denial, error) {
	denials, index := []Denial{}, map[string]int{}
	err := r.Each(func(l Line) error {
		if l.Verdict != Refused {
			return nil
		}
		i, seen := index[l.Host]
		if !seen {
			i, index[l.Host] = len(denials), len(denials)
			denials = append(denials, Denial{Host: l.Host, Allow: [][]string{}})
		}
		d := &denials[i]
		if d.Count, d.Last = d.Count+max(1, l.Count), l.Time; l.Count == 0 {
			d.Reason, d.Remedy = l.Reason, l.Remedy
		}
		if len(l.Allow) > 0 && !slices.ContainsFunc(d.Allow, func(rule []string) bool { return slices.Equal(rule, l.Allow) }) {
			d.Allow = append(d.Allow[max(0, len(d.Allow)+1-maxAllows):], l.Allow)
		}
		return nil
	})
	slices.SortFunc(denials, func(a, b Denial) int {
		return cmp.Or(a.Last.Compare(b.Last), cmp.Compare(index[a.Host], index[b.Host]))
	})
	return denials, err
}
