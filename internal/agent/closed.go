package agent

import "github.com/paddock-sandbox/paddock/internal/network/policy"

// gitHubTokenEndpoint ends a login to Copilot. Its host is allowed by default.
const gitHubTokenEndpoint = "github.com:443/login/oauth/access_token"

// ClosedLayer returns the rules that rank above all others in a sandbox. They close the endpoints that would hand a
// token or a new key to a program inside. more adds those of the agents that have started there.
func ClosedLayer(more []policy.Rule) policy.Layer {
	always := denyRules([]string{
		"api.anthropic.com/api/oauth/claude_cli/create_api_key/**", "api.anthropic.com/v1/oauth/**",
		"platform.claude.com/v1/oauth/**", "console.anthropic.com/v1/oauth/**", "claude.ai/v1/oauth/**",
		"auth.openai.com/oauth/**", "auth.openai.com/api/accounts/**",
	})
	return policy.Layer{Name: policy.LayerLogins, Rules: append(always, more...)}
}

// denyRules parses rules that are written in this package. A test checks each of them.
func denyRules(targets []string) []policy.Rule {
	var rules []policy.Rule
	for _, target := range targets {
		rule, _ := policy.ParseRule(policy.Deny, target)
		rule.Reason = "an endpoint that hands out a token or a key"
		rules = append(rules, rule)
	}
	return rules
}
