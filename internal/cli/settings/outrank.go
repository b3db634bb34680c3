package settings

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// An example is some traffic that a rule matches. What the rule leaves open is zero.
type example struct {
	name, method, path string
	address            netip.Addr
	port               uint16
}

// anything stands for a wildcard. No real rule is likely to name it.
const anything = "paddock-anything"

func exampleOf(rule policy.Rule) (e example) {
	words := strings.Fields(rule.String())
	if len(words) > 1 {
		e.method = words[1]
	}
	target := words[0]
	if i := strings.IndexByte(target, '/'); rule.ForRequests() {
		target, e.path = target[:i], strings.NewReplacer("**", anything, "*", anything).Replace(target[i:])
	}
	if i := strings.LastIndexByte(target, ':'); i > 0 && (target[i-1] == ']' || strings.Count(target, ":") == 1) {
		port, _ := strconv.ParseUint(target[i+1:], 10, 16) // String wrote it
		target, e.port = strings.Trim(target[:i], "[]"), uint16(port)
	}
	target, _, _ = strings.Cut(target, "/")
	var notAddress error
	if e.address, notAddress = netip.ParseAddr(target); notAddress != nil {
		e.name = strings.Replace(target, "*", anything, 1)
	}
	return e
}

func (e example) verdict(rules ...policy.Rule) policy.Verdict {
	p := policy.New(policy.Layer{Rules: rules})
	if e.address.IsValid() {
		return p.AddressRule(netip.AddrPortFrom(e.address, e.port))
	}
	return p.Request(e.name, e.port, cmp.Or(e.method, "GET"), cmp.Or(e.path, "/"))
}

// outranking returns the opposite rules of a layer that win over rule for some traffic.
// It asks the policy itself, about the mixes of the two rules' examples.
func outranking(rule policy.Rule, layer []policy.Rule) []policy.Rule {
	return slices.DeleteFunc(slices.Clone(layer), func(other policy.Rule) bool {
		if other.Action == rule.Action || other.String() == rule.String() {
			return true
		}
		both := [2]example{exampleOf(rule), exampleOf(other)}
		for mix := range 16 {
			e := both[mix&1]
			e.port, e.method, e.path = both[mix>>1&1].port, both[mix>>2&1].method, both[mix>>3].path
			if e.verdict(rule).Outcome != policy.Unmatched && e.verdict(rule, other).Rule.Action == other.Action {
				return false
			}
		}
		return true
	})
}
