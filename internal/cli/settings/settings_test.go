package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

func TestParseRulesReadsArgumentsLikeAConfigLine(t *testing.T) {
	for typed, want := range map[string]string{
		"A.example.|b.example:22":            "[a.example b.example:22]",
		"a.example/v1/**|head|GET|b.example": "[a.example/v1/** GET HEAD b.example]",
		"a.example/v1/** GET HEAD":           "[a.example/v1/** GET HEAD]",
		"ip|10.1.2.3/8|[::1]:80":             "[10.0.0.0/8 [::1]:80]",
		"GET":                                "a method comes after its host and path",
		"a.example ) allow *":                "bad rule",
		"a.example #b":                       "bad rule",
		"source|https://a.example/list":      "a blocklist is not a rule",
		" ":                                  "no rule",
	} {
		rules, err := ParseRules(policy.Deny, strings.Split(typed, "|"))
		got := fmt.Sprint(rules)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q gives %s, want %s", typed, got, want)
		}
	}
}

func TestOverridingRulesFindsTheWinner(t *testing.T) {
	for _, c := range []struct{ allow, deny, wins string }{
		{"a.example", "b.example", ""},
		{"a.example:22", "a.example:443", ""},
		{"a.example:22", "a.example", "allow"},
		{"x.a.example", "a.example", "allow"},
		{"x.a.example", "a.example:22", "allow"},
		{"*.a.example", "x.a.example", "deny"},
		{"*.a.example", "a.example", "deny"},
		{"10.0.0.0/8", "10.1.0.0/16", "deny"},
		{"10.0.0.0/8", "11.0.0.1", ""},
		{"[fd00::1]:80", "fd00::/16", "allow"},
		{"a.example", "a.example/admin/** POST", "deny"},
		{"a.example/v1/** GET", "a.example/v1/** POST", ""},
		{"a.example/v1/x", "a.example/v1/**", "allow"},
	} {
		allow, _ := policy.ParseRule(policy.Allow, c.allow)
		deny, _ := policy.ParseRule(policy.Deny, c.deny)
		layer, got := []policy.Rule{allow, deny}, ""
		for _, winner := range append(overridingRules(allow, layer), overridingRules(deny, layer)...) {
			got += winner.Action.String()
		}
		if got != c.wins {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestDiffLinesReportsChangedAndMovedLines(t *testing.T) {
	for _, c := range [][3]string{{"a b", "a b", "[] []"}, {"a b", "c a", "[b] [c]"}, {"a", "a a", "[] [a]"}, {"x a b", "x b a", "[a b] [b a]"}} {
		if got := fmt.Sprint(diffLines(strings.Fields(c[0]), strings.Fields(c[1]))); got != c[2] {
			t.Errorf("%q: got %s", c, got)
		}
	}
}
