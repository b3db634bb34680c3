package audit

import (
	"cmp"
	"slices"
	"time"
)

// maxAllows limits the suggested rules for one host. The newest are kept.
const maxAllows = 5

// A Denial summarises the refused traffic to one host.
type Denial struct {
	// Host is empty for refusals that were only counted, because there were too many to log.
	Host  string    `json:"host"`
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
	// Reason and Remedy are those of the last refusal that had a line of its own.
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"`
	// Allow holds the rules that would have let the traffic through, each as a list of words.
	Allow [][]string `json:"allow"`
}

// Denials reads to the current end of the log, and returns the refusals by host, the most recent last.
func (r *Reader) Denials() ([]Denial, error) {
	denials := []Denial{}
	index := map[string]int{}
	err := r.Each(func(line Line) error {
		if line.Verdict != Refused {
			return nil
		}
		i, seen := index[line.Host]
		if !seen {
			i = len(denials)
			index[line.Host] = i
			denials = append(denials, Denial{Host: line.Host, Allow: [][]string{}})
		}
		d := &denials[i]
		d.Count += max(1, line.Count)
		d.Last = line.Time
		if line.Count == 0 {
			d.Reason, d.Remedy = line.Reason, line.Remedy
		}
		if len(line.Allow) > 0 && !slices.ContainsFunc(d.Allow, func(rule []string) bool { return slices.Equal(rule, line.Allow) }) {
			d.Allow = append(d.Allow[max(0, len(d.Allow)+1-maxAllows):], line.Allow)
		}
		return nil
	})
	slices.SortFunc(denials, func(a, b Denial) int {
		return cmp.Or(a.Last.Compare(b.Last), cmp.Compare(index[a.Host], index[b.Host]))
	})
	return denials, err
}
