package agent

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// An api is a model provider, as one agent uses it.
type api struct {
	name string // the first label of its Route
	host string
	keys []key
	// scopes, if set, lists the only requests that carry a key, in place of all those to host.
	scopes []scope
	// urlVar names the user's variable that sets a base URL, which sends the API's requests and keys to another server.
	urlVar string
	// urlBySetting is true if the agent does not read urlVar itself, so that a setting must pass the URL to it.
	urlBySetting bool
	// Agents that share a urlVar disagree on whether it ends with the API's version. trimPath is removed from the end
	// of the URL, and then addPath is appended.
	trimPath, addPath string
	// settings are those whose conditions are tested against this API alone.
	settings []setting
}

// A scope is a set of requests that may carry a key.
type scope struct {
	hosts []string
	// only lists paths with their methods, as a rule has them.
	only []string
	// shared is true if the hosts serve other programs too, which may bring credentials of their own.
	shared bool
}

// bind returns the secrets that send a key to the API, whose server is at address.
func (a api) bind(secret spec.Secret, address string) (secrets []spec.Secret) {
	if len(a.scopes) == 0 {
		secret.Hosts = []string{address}
		return []spec.Secret{secret}
	}
	for _, scope := range a.scopes {
		for _, only := range scope.only {
			secret.Hosts, secret.Only, secret.Shared = scope.hosts, only, scope.shared
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

// A key is a variable inside that holds a stand-in.
type key struct {
	name string
	// from lists the host's variables that can supply the key. The first that is set is used. It defaults to name.
	from []string
}

// An endpoint is an api with the keys and the base URL that the user's environment gives it.
type endpoint struct {
	api
	secrets []spec.Secret
	// address is the host that the agent connects to, with its port unless that is 443.
	address string
	// url is the base URL inside, or "" if the user set none.
	url                string
	route              *spec.Route
	credentialsDropped bool // the user's URL had a user name or a query, which url omits
	// env holds variables to set inside.
	env []spec.Var
	// byLogin is true if requests are billed to a login that cannot be given to the agent as one of the API's keys.
	byLogin bool
}

func (p Profile) endpoints(h host.Host) ([]endpoint, error) {
	var all []endpoint
	for _, a := range p.apis {
		e, err := a.endpoint(h)
		if err != nil {
			return nil, err
		}
		all = append(all, e)
	}
	return all, nil
}

func (a api) endpoint(h host.Host) (endpoint, error) {
	result := endpoint{api: a, address: a.host}
	if raw := strings.TrimSpace(h.Getenv(a.urlVar)); a.urlVar != "" && raw != "" {
		if err := result.setBaseURL(raw); err != nil {
			return result, err
		}
	}
	for _, k := range a.keys {
		if from := k.hostVariable(h); from != "" {
			result.secrets = append(result.secrets, a.bind(spec.Secret{Name: k.name, From: from}, result.address)...)
		}
	}
	return result, nil
}

// hostVariable returns the name of the host's variable that supplies the key, or "" if none is set.
func (k key) hostVariable(h host.Host) string {
	names := k.from
	if len(names) == 0 {
		names = []string{k.name}
	}
	for _, name := range names {
		if h.Getenv(name) != "" {
			return name
		}
	}
	return ""
}

// setBaseURL points e at the user's base URL. A server that the sandbox cannot reach by name over TLS gets a Route.
func (e *endpoint) setBaseURL(raw string) error {
	parsed, err := url.Parse(raw)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return badURLError(e.urlVar)
	}
	name := strings.ToLower(strings.TrimSuffix(parsed.Hostname(), "."))
	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "443"), 10, 16)
	_, addressErr := netip.ParseAddr(name)
	_, nameErr := policy.ParseName(name)
	isIP, isName := addressErr == nil, nameErr == nil
	if err != nil || port == 0 || (!isIP && !isName) {
		return badURLError(e.urlVar)
	}
	// Inside, localhost and the machine's own short name mean the sandbox.
	local := !strings.Contains(name, ".") || strings.HasSuffix(name, ".localhost") || name == "localhost.localdomain"
	switch {
	case parsed.Scheme == "http" || isIP || local:
		e.address = e.name + spec.RouteSuffix
		e.route = &spec.Route{Name: e.address, Upstream: &url.URL{Scheme: parsed.Scheme, Host: parsed.Host}}
	case port == 443:
		e.address = name
	default:
		e.address = fmt.Sprintf("%s:%d", name, port)
	}
	path := strings.TrimSuffix(strings.TrimRight(parsed.EscapedPath(), "/"), e.trimPath) + e.addPath
	e.url = "https://" + e.address + path
	e.credentialsDropped = parsed.User != nil || parsed.RawQuery != ""
	return nil
}

// badURLError reports an invalid base URL. It leaves the value out, because that may hold a password.
func badURLError(variable string) error {
	return msg.WithHint(fmt.Errorf("%s is not an http or https URL with a valid host", variable),
		"set it to something like https://gateway.example.com or http://localhost:4000, or unset it")
}

// withPort appends :443 to a host name that has no port.
func withPort(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":443"
}
