package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// An index finds a layer's rules in a time that does not grow with their number.
// The rules for one name or range form a chain, which spares a blocklist an allocation for each name.
// A link is a position in rules plus one; zero ends the chain.
type index struct {
	layer   string
	rules   []Rule
	next    []int
	names   map[string]int // `*` is under ""
	ranges  map[netip.Prefix]int
	lengths []int // of the prefixes in ranges, longest first
}

func newIndex(l Layer) index {
	x := index{
		layer:  l.Name,
		rules:  slices.Clone(l.Rules),
		next:   make([]int, len(l.Rules)),
		names:  make(map[string]int, len(l.Rules)),
		ranges: map[netip.Prefix]int{},
	}
	for i, r := range slices.Backward(x.rules) {
		switch {
		case r.prefix.IsValid():
			x.next[i], x.ranges[r.prefix] = x.ranges[r.prefix], i+1
			if !slices.Contains(x.lengths, r.prefix.Bits()) {
				x.lengths = append(x.lengths, r.prefix.Bits())
			}
		case r.name != "" || r.wildcard:
			x.next[i], x.names[r.name] = x.names[r.name], i+1
		}
	}
	slices.Sort(x.lengths)
	slices.Reverse(x.lengths)
	return x
}

// byName returns the most specific rule for name among those that pass keep, or nil.
func (x *index) byName(name string, keep func(*Rule) bool) *Rule {
	for exact := name != ""; ; exact = false {
		r := x.best(x.names[name], func(r *Rule) bool { return r.reaches(exact) && keep(r) })
		if r != nil || name == "" {
			return r
		}
		_, name, _ = strings.Cut(name, ".")
	}
}

// byAddress returns the most specific address rule for a plain address, or nil.
func (x *index) byAddress(a netip.Addr, port uint16) *Rule {
	for _, bits := range x.lengths {
		p, err := a.Prefix(bits)
		if err != nil {
			continue // a length from the other family
		}
		if r := x.best(x.ranges[p], func(r *Rule) bool { return r.onPort(port) }); r != nil {
			return r
		}
	}
	return nil
}

// best picks from a chain: a rule with a port over one without, then a deny over an allow.
func (x *index) best(link int, keep func(*Rule) bool) *Rule {
	var best *Rule
	for ; link != 0; link = x.next[link-1] {
		r := &x.rules[link-1]
		if keep(r) && (best == nil || outranks(r, best)) {
			best = r
		}
	}
	return best
}

func outranks(a, b *Rule) bool {
	if (a.port == 0) != (b.port == 0) {
		return a.port != 0
	}
	return a.Action == Deny && b.Action == Allow
}
