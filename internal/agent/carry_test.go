package agent

import (
	"strings"
	"testing"
)

func TestSettingsRouteToACloud(t *testing.T) {
	w := newWorld(t, "ANTHROPIC_API_KEY=exported", "AWS_BEARER_TOKEN_BEDROCK=bearer")
	w.write("home/.claude/settings.json", `{"env": {"CLAUDE_CODE_USE_BEDROCK": 1, "AWS_REGION": "eu-west-1",
		"ANTHROPIC_CUSTOM_HEADERS": "X-Proxy-Key: made-up-value"}}`)
	p, _ := Lookup("claude")
	setup := p.UserSetup(w.Host, w.Spec, nil)
	h := HostWithEnv(w.Host, setup.Given)
	needs, err := p.Requirements(h)
	w.must(err)
	w.must(p.AddSetup(&needs, h, setup))
	var names []string
	for _, secret := range needs.Secrets {
		names = append(names, secret.Name)
		w.holds(strings.Join(secret.Hosts, " "), "bedrock-runtime.eu-west-1.amazonaws.com")
	}
	w.equal("the secrets", names, []string{"AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_HEADER_X_PROXY_KEY"})
}
