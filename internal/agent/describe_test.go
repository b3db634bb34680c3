package agent

import (
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

func TestDescriptionFollowsTheSpec(t *testing.T) {
	describe := func(s spec.Spec) string { return prompt(Setup{Spec: &s}, "") + skill(Setup{Spec: &s}) }
	plain := describe(spec.Spec{})
	request, _ := policy.ParseRule(policy.Allow, "a.example/v1/** GET")
	push, _ := policy.ParsePush("git.example/acme/shop", []string{"agent/*"})
	for _, c := range []struct {
		spec        spec.Spec
		adds, drops []string
	}{
		{spec.Spec{Level: spec.Strict}, []string{"read but not change", "as a patch", "not commit"}, []string{"can edit", "cross both ways", "quarantine"}},
		{spec.Spec{Guards: spec.Guards{Git: spec.GitHidden}}, []string{"hidden from you"}, []string{"Every git command works"}},
		{spec.Spec{Guards: spec.Guards{Git: spec.GitOpen}}, []string{"not guarded"}, []string{"stay here"}},
		{spec.Spec{Review: true}, []string{"once they have reviewed"}, []string{"cross both ways"}},
		{spec.Spec{Name: "work/one"}, []string{"paddock net allow HOST -s work/one"}, nil},
		{spec.Spec{Layers: []policy.Layer{{Rules: []policy.Rule{request}}}}, []string{"`a.example/v1/** GET`", "only such HTTP requests"}, nil},
		{spec.Spec{Layers: []policy.Layer{{Name: "ads", Sources: []policy.Source{{}}}}}, []string{"blocklist:\n- `ads`"}, nil},
		{spec.Spec{Pushes: []policy.Push{push}}, []string{"push only to", "`git.example/acme/shop agent/*`"}, nil},
		{spec.Spec{SSHAgent: "/agent"}, []string{"ssh can sign"}, nil},
		{spec.Spec{HostPorts: []uint16{5432}}, []string{"- localhost:5432"}, nil},
		{spec.Spec{Forwards: []spec.Forward{{Host: 8080, Guest: 80}}}, []string{"port 80, at their localhost:8080"}, nil},
		{spec.Spec{Limits: spec.Limits{Memory: 2 << 30, CPUs: 0.5, PIDs: 64}}, []string{"2048 MiB of memory", "0.5 CPUs", "64 processes"}, nil},
		{spec.Spec{TmpSize: 1e9, Timeout: time.Minute}, []string{"## Limits", "953.67 MiB in each", "60 seconds"}, nil},
	} {
		got := describe(c.spec)
		for _, part := range c.adds {
			if !strings.Contains(got, part) || strings.Contains(plain, part) {
				t.Errorf("%+v does not add %q", c.spec, part)
			}
		}
		for _, part := range c.drops {
			if strings.Contains(got, part) || !strings.Contains(plain, part) {
				t.Errorf("%+v does not drop %q", c.spec, part)
			}
		}
	}
}
