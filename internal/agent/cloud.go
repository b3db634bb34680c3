package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A cloud is a provider to which a company routes an agent, in place of the agent's own. While one is selected the
// agent gets no key or login for its own provider, even if paddock has no credential for the cloud.
type cloud struct {
	title string
	// selectedBy names the variable that turns it on.
	selectedBy string
	// selectedIn, if set, reports whether the agent's settings on the host turn it on.
	selectedIn func(host.Host) bool
	// api has the cloud's keys and its base URL. Its host is left to bind.
	api api
	// passedEnv names the variables that are passed inside. A name that ends in _ stands for all that start with it.
	passedEnv []string
	// bind, if set, sets the endpoint's secrets, and returns variables to set inside.
	bind func(host.Host, *endpoint) ([]spec.Var, error)
	// advice tells a user who has no credential that paddock can use what to do.
	advice string
}

const otherCloudAdvice = "give one with --secret NAME@HOST, and its settings with --env"

// claudeClouds lists the clouds of Claude Code.
func claudeClouds() []cloud {
	return []cloud{
		{
			title: "Amazon Bedrock", selectedBy: "CLAUDE_CODE_USE_BEDROCK", bind: bindBedrock,
			api:       api{name: "bedrock", keys: []key{{name: "AWS_BEARER_TOKEN_BEDROCK"}}, urlVar: "ANTHROPIC_BEDROCK_BASE_URL"},
			passedEnv: []string{"AWS_REGION", "AWS_DEFAULT_REGION", "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"},
			advice:    "set AWS_BEARER_TOKEN_BEDROCK to a Bedrock API key",
		},
		{
			title: "Google Vertex AI", selectedBy: "CLAUDE_CODE_USE_VERTEX", bind: bindVertex,
			api:       api{name: "vertex", urlVar: "ANTHROPIC_VERTEX_BASE_URL"},
			passedEnv: []string{"CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "CLAUDE_CODE_SKIP_VERTEX_AUTH", "VERTEX_REGION_"},
			advice:    "install gcloud and log in to it",
		},
		{title: "Microsoft Foundry", selectedBy: "CLAUDE_CODE_USE_FOUNDRY", advice: otherCloudAdvice},
		{title: "Bedrock Mantle", selectedBy: "CLAUDE_CODE_USE_MANTLE", advice: otherCloudAdvice},
		{title: "Claude on AWS", selectedBy: "CLAUDE_CODE_USE_ANTHROPIC_AWS", advice: otherCloudAdvice},
		{title: "Claude on Google Cloud", selectedBy: "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", advice: otherCloudAdvice},
	}
}

// geminiClouds lists the clouds of Gemini CLI.
func geminiClouds(dir configDir) []cloud {
	return []cloud{{
		title: "Google Vertex AI", selectedBy: "GOOGLE_GENAI_USE_VERTEXAI", advice: otherCloudAdvice,
		selectedIn: func(h host.Host) bool { return geminiAuthType(h, dir) == "vertex-ai" },
	}}
}

func isOn(value string) bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(strings.TrimSpace(value)))
}

func (p Profile) selectedCloud(h host.Host) *cloud {
	i := slices.IndexFunc(p.clouds, func(c cloud) bool {
		return isOn(h.Getenv(c.selectedBy)) || c.selectedIn != nil && c.selectedIn(h)
	})
	if i < 0 {
		return nil
	}
	return &p.clouds[i]
}

// reads reports whether a variable selects the cloud, or is one of its settings.
func (c *cloud) reads(variable string) bool {
	return variable == c.selectedBy || slices.ContainsFunc(c.passedEnv, func(name string) bool {
		return name == variable || strings.HasSuffix(name, "_") && strings.HasPrefix(variable, name)
	})
}

// IsCloudVariable reports whether a variable routes some agent to a cloud, or is a setting of such a route.
func IsCloudVariable(variable string) bool {
	return slices.ContainsFunc(All(), func(p Profile) bool {
		return slices.ContainsFunc(p.clouds, func(c cloud) bool { return c.reads(variable) })
	})
}

// variablesSet returns the names of the host's variables that are set and that match, in order.
func variablesSet(h host.Host, match func(name string) bool) []string {
	var names []string
	for _, entry := range h.Environ {
		name, _, _ := strings.Cut(entry, "=")
		if match(name) && h.Getenv(name) != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *cloud) payment(h host.Host) (payment, error) {
	e, err := c.api.endpoint(h)
	if err != nil {
		return payment{}, err
	}
	for _, name := range variablesSet(h, c.reads) {
		e.env = append(e.env, spec.Var{Name: name, Value: h.Getenv(name)})
	}
	if !isOn(h.Getenv(c.selectedBy)) {
		e.env = append(e.env, spec.Var{Name: c.selectedBy, Value: "true"})
	}
	if c.bind != nil {
		more, err := c.bind(h, &e)
		if err != nil {
			return payment{}, err
		}
		e.env = append(e.env, more...)
	}
	return payment{cloud: c, endpoints: []endpoint{e}}, nil
}

// regionHosts returns the hosts of each of the regions that is not empty.
func regionHosts(regions []string, hostsOf func(region string) []string) (hosts []string, err error) {
	for _, region := range regions {
		region = strings.TrimSpace(region)
		// The region becomes part of the name that gets the credential.
		if strings.Trim(region, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
			return nil, msg.WithHint(fmt.Errorf("%q is not the name of a region", msg.Clip(region)), "write one such as us-east-1 or us-east5")
		}
		if region != "" {
			hosts = append(hosts, hostsOf(region)...)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), nil
}

// gatewayToken returns the secret for the token of a company's gateway in front of a cloud, if one is set.
func gatewayToken(h host.Host, hosts ...string) []spec.Secret {
	const name = "ANTHROPIC_AUTH_TOKEN"
	if h.Getenv(name) == "" {
		return nil
	}
	return []spec.Secret{{Name: name, From: name, Hosts: hosts}}
}

// bindBedrock binds a Bedrock API key to its regions. paddock cannot serve AWS's other credentials, which sign each
// request.
func bindBedrock(h host.Host, e *endpoint) ([]spec.Var, error) {
	if e.url != "" {
		if isOn(h.Getenv("CLAUDE_CODE_SKIP_BEDROCK_AUTH")) {
			e.secrets = append(e.secrets, gatewayToken(h, e.address)...)
		}
		return nil, nil
	}
	region := cmp.Or(h.Getenv("AWS_REGION"), h.Getenv("AWS_DEFAULT_REGION"), "us-east-1")
	hosts, err := regionHosts([]string{region, h.Getenv("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION")}, func(region string) []string {
		return []string{"bedrock-runtime." + region + ".amazonaws.com", "bedrock." + region + ".amazonaws.com"}
	})
	for i := range e.secrets {
		e.secrets[i].Hosts = hosts
	}
	return nil, err
}

// bindVertex has gcloud print the bearer token on the host. That token opens all of the user's Google Cloud, so it is
// sent only with requests for Anthropic's models.
func bindVertex(h host.Host, e *endpoint) ([]spec.Var, error) {
	const skipAuth = "CLAUDE_CODE_SKIP_VERTEX_AUTH"
	regions := []string{cmp.Or(h.Getenv("CLOUD_ML_REGION"), "us-east5")}
	for _, name := range variablesSet(h, func(name string) bool { return strings.HasPrefix(name, "VERTEX_REGION_") }) {
		regions = append(regions, h.Getenv(name))
	}
	hosts, err := regionHosts(regions, vertexHosts)
	if err != nil {
		return nil, err
	}
	only := "/v1/projects/*/locations/*/publishers/anthropic/**"
	if e.url != "" {
		hosts, only = []string{e.address}, ""
	}
	if isOn(h.Getenv(skipAuth)) {
		e.secrets = gatewayToken(h, hosts...)
		return nil, nil
	}
	if _, err := h.LookPath("gcloud"); err != nil {
		return nil, nil //nolint:nilerr // The line about who pays gives the advice.
	}
	e.secrets = []spec.Secret{{Name: "ANTHROPIC_AUTH_TOKEN", Command: "gcloud auth print-access-token", Hosts: hosts, Only: only}}
	return []spec.Var{{Name: skipAuth, Value: "1"}}, nil
}

func vertexHosts(region string) []string {
	switch region {
	case "global":
		return []string{"aiplatform.googleapis.com"}
	case "us", "eu":
		return []string{"aiplatform." + region + ".rep.googleapis.com"}
	}
	return []string{region + "-aiplatform.googleapis.com"}
}
