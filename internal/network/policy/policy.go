package policy

import (
	"fmt"
	"net/netip"
	"slices"
)

// A Policy answers for a stack of layers. It never changes, and is safe for concurrent use.
type Policy struct {
	layers []index // highest first
}

// New returns the policy of the layers, lowest first. With no rules it allows nothing.
func New(layers ...Layer) *Policy {
	p := &Policy{}
	for _, l := range slices.Backward(layers) {
		p.layers = append(p.layers, newIndex(l))
	}
	return p
}

// Outcome is the kind of a Verdict.
type Outcome uint8

// The outcomes. All but Allowed refuse.
const (
	Unmatched        Outcome = iota // no rule applies
	Denied                          // by Rule
	NeedsAddressRule                // Rule allows the host, but its address is not public
	Allowed                         // by Rule
)

// A Verdict is a decision, with the rule that made it and that rule's layer.
type Verdict struct {
	Outcome Outcome
	Rule    Rule
	Layer   string
}

// Allowed reports whether the connection may go ahead.
func (v Verdict) Allowed() bool { return v.Outcome == Allowed }

// String gives the grounds, as a clause.
func (v Verdict) String() string {
	where := v.Layer
	if v.Rule.Origin != "" {
		where += ", " + v.Rule.Origin
	}
	rule := fmt.Sprintf(`"%s %s" (%s)`, v.Rule.Action, v.Rule, where)
	if v.Rule.List != "" {
		rule += " in the list " + v.Rule.List
	}
	switch v.Outcome {
	case Allowed:
		return "allowed by " + rule
	case Denied:
		return "denied by " + rule
	case NeedsAddressRule:
		return rule + " does not cover an address that is private or this machine's own"
	default:
		return "no rule allows it"
	}
}

func (x *index) verdict(r *Rule) Verdict {
	v := Verdict{Outcome: Denied, Rule: *r, Layer: x.layer}
	if r.Action == Allow {
		v.Outcome = Allowed
	}
	return v
}

// Name decides on a name, as ParseName returns it, before it is looked up.
// Each address that it resolves to must then pass Resolved. A name is allowed if some request
// to it may be: Inspects says whether that is so for all.
func (p *Policy) Name(name string, port uint16) Verdict {
	return p.byName(name, func(r *Rule) bool { return r.onPort(port) && (!r.ForRequests() || r.Action == Allow) })
}

// AnyPort decides whether a name may be looked up: it may if it is allowed on some port.
func (p *Policy) AnyPort(name string) Verdict {
	v := p.Name(name, 0)
	for i := 0; i < len(p.layers) && !v.Allowed(); i++ {
		p.layers[i].byName(name, func(r *Rule) bool {
			if r.Action == Allow && !v.Allowed() {
				if onPort := p.Name(name, r.port); onPort.Allowed() {
					v = onPort
				}
			}
			return false // to see every rule
		})
	}
	return v
}

// Resolved decides on one address of a name. Own says that the address is one of the host's.
func (p *Policy) Resolved(name string, to netip.AddrPort, own bool) Verdict {
	v := p.Name(name, to.Port())
	if !v.Allowed() {
		return v
	}
	byAddress := p.AddressRule(to)
	if byAddress.Outcome == Denied {
		return byAddress
	}
	if byAddress.Allowed() || public(plain(to.Addr())) && !own {
		return v
	}
	// A broader rule in a higher layer does not take away what a Private rule grants.
	private := p.byName(name, func(r *Rule) bool { return r.Private && r.Action == Allow && r.onPort(to.Port()) })
	if !private.Allowed() {
		v.Outcome = NeedsAddressRule
	}
	return v
}

// Address decides on a connection made to an address, with no name. Own says that it is one of the host's.
func (p *Policy) Address(to netip.AddrPort, own bool) Verdict {
	a := plain(to.Addr())
	for i := range p.layers {
		x := &p.layers[i]
		if r := x.byAddress(a, to.Port()); r != nil {
			return x.verdict(r)
		}
		if x.byName("", func(r *Rule) bool { return r.onPort(to.Port()) && (!r.ForRequests() || r.Action == Deny) }) != nil {
			// Requests to an address are not read, so `*` must allow them all.
			if v := p.whole("", to.Port()); !v.Allowed() {
				return v
			}
			// `*` treats an address as it would a name that resolves to it.
			return p.Resolved("", to, own)
		}
	}
	return Verdict{}
}

// AddressRule returns what the rules for addresses and ranges say, leaving out `*`.
func (p *Policy) AddressRule(to netip.AddrPort) Verdict {
	a := plain(to.Addr())
	for i := range p.layers {
		if r := p.layers[i].byAddress(a, to.Port()); r != nil {
			return p.layers[i].verdict(r)
		}
	}
	return Verdict{}
}

func (p *Policy) byName(name string, keep func(*Rule) bool) Verdict {
	for i := range p.layers {
		if r := p.layers[i].byName(name, keep); r != nil {
			return p.layers[i].verdict(r)
		}
	}
	return Verdict{}
}
