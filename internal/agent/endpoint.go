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
	// urlVar names the user's variable that moves the API, and its keys, to another server.
	urlVar string
	// urlBySetting is set where the agent does not read urlVar, so that a setting must carry the URL.
	urlBySetting bool
	// Agents that share a urlVar disagree on whether it ends in the API's version.
	// trimPath is taken off the URL's end, and then addPath put on.
	trimPath, addPath string
	// settings see the facts of this API alone.
	settings []setting
}

// A key is a variable inside that holds a stand-in.
type key struct {
	name string
	// from lists the host's variables for it, of which the first that is set is used. Empty means name.
	from []string
}

// An endpoint is an api as the user's environment has set it up.
type endpoint struct {
	api
	secrets []spec.Secret
	// reached is the host that the agent connects to, with its port unless that is 443.
	reached string
	// url is the base URL inside, or "" if the user set none.
	url      string
	route    *spec.Route
	stripped bool // the user's URL had parts that may be credentials
}

func (p Profile) endpoints(h host.Host) ([]endpoint, error) {
	var all []endpoint
	for _, a := range p.apis {
		e := endpoint{api: a, reached: a.host}
		if raw := strings.TrimSpace(h.Getenv(a.urlVar)); a.urlVar != "" && raw != "" {
			if err := e.move(raw); err != nil {
				return nil, err
			}
		}
		for _, k := range a.keys {
			if from := k.source(h); from != "" {
				e.secrets = append(e.secrets, spec.Secret{Name: k.name, From: from, Hosts: []string{e.reached}})
			}
		}
		all = append(all, e)
	}
	return all, nil
}

func (k key) source(h host.Host) string {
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

// move points e at the user's base URL.
func (e *endpoint) move(raw string) error {
	u, err := url.Parse(raw)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") {
		return badURL(e.urlVar)
	}
	name := strings.ToLower(strings.TrimSuffix(u.Hostname(), "."))
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16)
	_, notAddress := netip.ParseAddr(name)
	_, notName := policy.ParseName(name)
	if err != nil || port == 0 || (notAddress != nil && notName != nil) {
		return badURL(e.urlVar)
	}
	// Inside, localhost and the machine's own short name mean the sandbox.
	local := !strings.Contains(name, ".") || strings.HasSuffix(name, ".localhost") || name == "localhost.localdomain"
	switch {
	case u.Scheme == "http" || notAddress == nil || local:
		e.reached = e.name + spec.RouteSuffix
		e.route = &spec.Route{Name: e.reached, Upstream: &url.URL{Scheme: u.Scheme, Host: u.Host}}
	case port == 443:
		e.reached = name
	default:
		e.reached = fmt.Sprintf("%s:%d", name, port)
	}
	path := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), e.trimPath) + e.addPath
	e.url = "https://" + e.reached + path
	e.stripped = u.User != nil || u.RawQuery != ""
	return nil
}

// badURL leaves the value out, because it may hold a password.
func badURL(variable string) error {
	return msg.WithHint(fmt.Errorf("%s is not an http or https URL with a valid host", variable),
		"set it to something like https://gateway.example.com or http://localhost:4000, or unset it")
}

func withPort(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":443"
}
