package agent

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

const claudeStore = `{"claudeAiOauth": {"accessToken": "made-up-access", "refreshToken": "made-up-refresh", "subscriptionType": "max"}}`

// loggedIn returns a user who is logged in to every agent.
func loggedIn(t *testing.T, environ string) *world {
	w := newWorld(t, strings.Fields(environ)...)
	w.write("home/.claude/.credentials.json", claudeStore)
	w.write("home/.claude.json", `{"customApiKeyResponses": {"approved": ["approved-key"]}}`)
	w.write("home/.codex/auth.json", `{"OPENAI_API_KEY": "k", "tokens": {"access_token": "a", "refresh_token": "r"}}`)
	w.write("home/.gemini/oauth_creds.json", `{"access_token": "a"}`)
	w.write("home/.local/share/opencode/auth.json", `{"groq": {"type": "api", "key": "k"}, "anthropic": {"type": "oauth", "access": "a"}}`)
	w.write("bin/gcloud", "")
	return w
}

// accepting returns what an agent needs for a user who has accepted all its offers.
func (w *world) accepting(name string) Requirements {
	w.Helper()
	p, _ := Lookup(name)
	for _, offer := range p.Offers(w.Host) {
		w.Spec.Accepted = append(w.Spec.Accepted, offer.Key)
	}
	n, err := p.ForSpec(w.Spec).Requirements(w.Host)
	w.must(err)
	return n
}

func (n Requirements) secretHosts() (all []string) {
	for _, s := range n.Secrets {
		all = append(all, s.Name+"@"+strings.Join(s.Hosts, ","))
	}
	return all
}

func TestWhoPays(t *testing.T) {
	const (
		subscription = "CLAUDE_CODE_OAUTH_TOKEN@api.anthropic.com,mcp-proxy.anthropic.com"
		key          = "ANTHROPIC_API_KEY@api.anthropic.com"
		bedrock      = "ANTHROPIC_API_KEY=k CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1"
	)
	for _, c := range []struct{ agent, environ, secrets, says string }{
		{"claude", "", subscription, "paid for by your Claude login (Max)"},
		{"claude", "ANTHROPIC_API_KEY=k", subscription, "does not use the exported ANTHROPIC_API_KEY"},
		{"claude", "ANTHROPIC_API_KEY=approved-key", key, "does not use your Claude login"},
		{"claude", "ANTHROPIC_API_KEY=" + KeyElsewhere, key, "paid for by ANTHROPIC_API_KEY"},
		{"claude", "ANTHROPIC_API_KEY=k CLAUDE_CODE_OAUTH_TOKEN=t", "CLAUDE_CODE_OAUTH_TOKEN@api.anthropic.com", "the exported ANTHROPIC_API_KEY"},
		{"claude", "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://llm.example.com", "ANTHROPIC_API_KEY@llm.example.com", "at llm.example.com"},
		{"claude", "ANTHROPIC_BASE_URL=https://llm.example.com", "", "does not use your Claude login"},
		{"claude", "CLAUDE_CODE_USE_BEDROCK=0", subscription, "your Claude login"},
		{"claude", bedrock, "", "set AWS_BEARER_TOKEN_BEDROCK"},
		{
			"claude", bedrock + " AWS_BEARER_TOKEN_BEDROCK=t",
			"AWS_BEARER_TOKEN_BEDROCK@bedrock-runtime.eu-west-1.amazonaws.com,bedrock.eu-west-1.amazonaws.com", "your Amazon Bedrock account",
		},
		{
			"claude", "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=global VERTEX_REGION_CLAUDE_X=europe-west1",
			"ANTHROPIC_AUTH_TOKEN@aiplatform.googleapis.com,europe-west1-aiplatform.googleapis.com", "Vertex",
		},
		{"claude", "ANTHROPIC_API_KEY=k CLAUDE_CODE_USE_FOUNDRY=1", "", "Foundry"},
		{"codex", "OPENAI_API_KEY=k", "PADDOCK_CODEX_LOGIN@chatgpt.com,*.chatgpt.com", "does not use the exported OPENAI_API_KEY"},
		{"codex", "OPENAI_API_KEY=k OPENAI_BASE_URL=https://api.openai.com/v1", "OPENAI_API_KEY@api.openai.com", "paid for by OPENAI_API_KEY"},
		{"codex", "CODEX_API_KEY=k", "OPENAI_API_KEY@api.openai.com", "paid for by CODEX_API_KEY"},
		{"gemini", "GEMINI_API_KEY=k", "GOOGLE_CLOUD_ACCESS_TOKEN@cloudcode-pa.googleapis.com GOOGLE_CLOUD_ACCESS_TOKEN@www.googleapis.com", "your Google login"},
		{"opencode", "GROQ_API_KEY=k XAI_API_KEY=k", "XAI_API_KEY@api.x.ai PADDOCK_OPENCODE_GROQ@api.groq.com", "cannot serve anthropic"},
	} {
		w := loggedIn(t, c.environ)
		n := w.accepting(c.agent)
		w.equal(c.agent+" with "+c.environ, n.secretHosts(), strings.Fields(c.secrets))
		w.holds(strings.Join(n.Notices, "\n"), c.says)
	}
}

func TestALoginNeedsConsentAndAStoreOutOfReach(t *testing.T) {
	w := loggedIn(t, "")
	for _, p := range All() {
		w.equal(p.Name+" before a yes", w.needs(p.Name).secretHosts(), nil)
	}
	w.holds(strings.Join(w.needs("claude").Notices, "\n"), "paddock auth import claude")
	w.write("project/.credentials.json", claudeStore)
	w.Host.Environ = append(w.Host.Environ, "CLAUDE_CONFIG_DIR="+w.path("project"))
	w.equal("a store in the workspace", w.accepting("claude").secretHosts(), nil)
}

func TestGeminisOwnChoiceHolds(t *testing.T) {
	for choice, want := range map[string]string{"gemini-api-key": "GEMINI_API_KEY@" + googleHost, "vertex-ai": ""} {
		w := loggedIn(t, "GEMINI_API_KEY=k")
		w.write("home/.gemini/settings.json", `{"security": {"auth": {"selectedType": "`+choice+`"}}}`)
		w.equal(choice, w.accepting("gemini").secretHosts(), strings.Fields(want))
	}
}

func TestARegionCannotNameAnotherHost(t *testing.T) {
	w := newWorld(t, "CLAUDE_CODE_USE_BEDROCK=1", "AWS_BEARER_TOKEN_BEDROCK=t", "AWS_REGION=my-bucket.s3")
	if n, err := All()[0].Requirements(w.Host); err == nil {
		t.Errorf("got %q", n.secretHosts())
	}
}

func TestClosedEndpointsParse(t *testing.T) {
	for _, p := range All() {
		for _, rule := range ClosedLayer(denyRules(p.login.closed)).Rules {
			if !rule.ForRequests() || rule.Action != policy.Deny {
				t.Errorf("%s has the rule %q", p.Name, rule)
			}
		}
	}
}

func TestNoAgentCanLogInToCopilotInside(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"opencode", "pi", "copilot"} {
		rules := policy.New(policy.Default(), ClosedLayer(w.needs(name).Closed))
		allows := func(path string) bool { return rules.Request("github.com", 443, "POST", path).Allowed() }
		if allows("/login/oauth/access_token") || !allows("/acme/shop.git/git-upload-pack") {
			t.Errorf("%s: GitHub's token endpoint is open, or git is closed", name)
		}
	}
}

func TestAMovedLoginDisplacesNothing(t *testing.T) {
	for environ, want := range map[string]string{"": "made in this sandbox", "ANTHROPIC_API_KEY=k": "does not use your Claude login (Max) that"} {
		w := newWorld(t, environ)
		w.write("private/.claude/.credentials.json", claudeStore)
		w.Spec.MovedLogins = w.path("moved")
		_, err := MoveLoginsOut(w.Host, w.path("private"), w.Spec.MovedLogins)
		w.must(err)
		n := w.accepting("claude")
		if w.holds(strings.Join(n.Notices, "\n"), want); len(n.Secrets) != 1 {
			t.Errorf("with %q: %q", environ, n.secretHosts())
		}
	}
}

func TestMovingOutFollowsNoLink(t *testing.T) {
	w := loggedIn(t, "")
	w.link("private/.claude", "home/.claude")
	w.link("private/.codex/auth.json", "home/.codex/auth.json")
	notices, err := MoveLoginsOut(w.Host, w.path("private"), w.path("moved"))
	w.must(err)
	w.equal("the notices", notices, nil)
	w.holds(w.read("home/.claude/.credentials.json"), claudeStore)
}
