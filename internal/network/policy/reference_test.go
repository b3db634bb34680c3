package policy

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// entries is a List that tries every entry.
type entries []Rule

func (e entries) Match(name string) (longest Rule, found bool) {
	for _, r := range e {
		if r.Matches(name, 0) && len(r.name) > len(longest.name) {
			longest, found = r, true
		}
	}
	return longest, found
}

// A pathCase is a pattern, with what it matches as a regular expression.
type pathCase struct {
	pattern string
	matches *regexp.Regexp
}

// rankedPaths are in order, the least specific first.
func rankedPaths() []pathCase {
	var cases []pathCase
	for _, c := range [][2]string{
		{"", ".*"}, {"/**", ".*"}, {"/*", "/[^/]+"}, {"/a/**", "/a(/.*)?"}, {"/a", "/a"}, {"/*/b", "/[^/]+/b"},
		{"/a/**/b", "/a(/.*)?/b"}, {"/a/b", "/a/b"},
	} {
		cases = append(cases, pathCase{c[0], regexp.MustCompile("^" + c[1] + "$")})
	}
	return cases
}

// naive weighs every matching rule of a layer against every other. It returns those that may be named as deciding.
func naive(layers []Layer, paths []pathCase, matches func(Rule) bool) []Verdict {
	rank := func(r Rule) int { return slices.IndexFunc(paths, func(c pathCase) bool { return c.pattern == r.path }) }
	ahead := func(a, b Rule) bool {
		if host := cmp.Or(len(a.name)-len(b.name), a.prefix.Bits()-b.prefix.Bits()); host != 0 {
			return host > 0
		}
		port, path := min(int(a.port), 1)-min(int(b.port), 1), rank(a)-rank(b)
		return port > 0 && path >= 0 || path > 0 && port >= 0
	}
	for _, l := range slices.Backward(layers) {
		rules := slices.Clone(l.Rules)
		for _, list := range l.Lists {
			rules = append(rules, list.(entries)...)
		}
		rules = slices.DeleteFunc(rules, func(r Rule) bool { return !matches(r) })
		var allows, denies []Verdict
		for _, r := range rules {
			switch {
			case slices.ContainsFunc(rules, func(o Rule) bool { return o.Action == r.Action && ahead(o, r) }):
			case r.Action == Deny:
				denies = append(denies, Verdict{Denied, r, l.Name})
			case !slices.ContainsFunc(rules, func(o Rule) bool { return o.Action == Deny && !ahead(r, o) }):
				allows = append(allows, Verdict{Allowed, r, l.Name})
			}
		}
		if len(allows) > 0 {
			return allows
		} else if len(denies) > 0 {
			return denies
		}
	}
	return []Verdict{{}}
}

func TestAgainstNaiveReference(t *testing.T) {
	random, paths := rand.New(rand.NewPCG(1, 2)), rankedPaths()
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	name := func() string { return pick("", "", "a.", "b.", "a.a.") + pick("x", "x", "ax") }
	address := func() string { return pick("10.0.0.", "10.1.0.", "192.0.2.") + pick("1", "2") }
	for range 4000 {
		layers := make([]Layer, random.IntN(4))
		for i := range layers {
			lines := make([]string, random.IntN(10))
			for j := range lines {
				target := pick(name(), name(), "*."+name(), "*") + pick("", "", ":1", ":2")
				request := target + paths[random.IntN(len(paths))].pattern + pick("", " GET", " GET POST")
				lines[j] = pick("allow ", "deny ") + pick(target, request, address()+pick("", "/0", "/8", "/16")+pick("", ":1"))
			}
			layers[i] = layer(t, fmt.Sprint(i), lines...)
			for range random.IntN(3) {
				layers[i].Lists = append(layers[i].Lists, entries{ListEntry(name(), random.IntN(2) == 0), ListEntry("a."+name(), false)})
			}
		}
		p, host, addr := New(layers...), name(), netip.MustParseAddr(address())
		onSomePort := false
		for port := uint16(1); port <= 3; port++ {
			check := func(what string, got Verdict, matches func(Rule) bool) {
				if want := naive(layers, paths, matches); !slices.Contains(want, got) {
					t.Fatalf("%v: %s on port %d is %v, want one of %v", layers, what, port, got, want)
				}
			}
			connection := p.Name(host, port)
			onSomePort = onSomePort || connection.Allowed()
			check(host, connection, func(r Rule) bool { return r.Matches(host, port) && (r.path == "" || r.Action == Allow) })
			check(addr.String(), p.AddressRule(netip.AddrPortFrom(addr, port)), func(r Rule) bool {
				return r.prefix.Contains(addr) && (r.port == 0 || r.port == port)
			})
			for _, path := range []string{"/", "/a", "/b", "/a/b", "/b/b", "/a/c/b"} {
				method := pick("GET", "POST", "PUT")
				request := p.Request(host, port, method, path)
				check(method+" "+host+path, request, func(r Rule) bool {
					return r.Matches(host, port) && (r.methods == "" || strings.Contains(r.methods, method)) &&
						slices.ContainsFunc(paths, func(c pathCase) bool { return c.pattern == r.path && c.matches.MatchString(path) })
				})
				if !p.Inspects(host, port) && request.Allowed() != connection.Allowed() {
					t.Fatalf("%v: %s:%d is not inspected, yet %s %s is %v", layers, host, port, method, path, request)
				}
			}
		}
		if got := p.AnyPort(host); got.Allowed() != onSomePort {
			t.Fatalf("%v: %s on any port is %v", layers, host, got)
		}
	}
}
