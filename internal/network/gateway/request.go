package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// maxMethods limits the methods that one request names: its own, plus those in method overrides.
const maxMethods = 4

func (g *Gateway) hasRequestRules(d destination) bool {
	return d.name != "" && g.upstream.policyFor(d).Inspects(d.name, d.port)
}

// filtersRequests reports whether everything sent to d must be part of an HTTP request that the gateway has parsed and
// checked.
func (g *Gateway) filtersRequests(d destination) bool {
	_, hasLogin := g.gitHubLogin(d)
	return hasLogin || g.guardsPushes(d) || g.hasRequestRules(d)
}

// protocolRefusal refuses a connection to a host whose requests are filtered, when the client speaks a protocol that
// the gateway cannot parse.
func (g *Gateway) protocolRefusal(d destination) *failure {
	const what = "the client spoke neither HTTPS nor HTTP/1"
	if g.guardsPushes(d) {
		return g.pushFormRefusal(d, what)
	}
	f := refusal(d, what+", and the rules for this host go by method and path", "")
	f.Event = f.withVerdict(g.verdict(d))
	return f
}

// rawPath returns the path of a request exactly as the client sent it, even if the target is an absolute URL.
func rawPath(r *http.Request) string {
	target, _, _ := strings.Cut(r.RequestURI, "?")
	if _, rest, absolute := strings.Cut(target, "://"); absolute && !strings.HasPrefix(target, "/") {
		_, path, _ := strings.Cut(rest, "/")
		return "/" + path
	}
	return target
}

// cgiHeaderName normalizes a header name as CGI servers do. They treat hyphens and underscores alike.
func cgiHeaderName(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }

// requestedMethods returns the request's method, followed by any methods in override headers and query parameters.
func requestedMethods(r *http.Request) []string {
	all := []string{r.Method}
	add := func(list string) {
		for method := range strings.SplitSeq(list, ",") {
			all = append(all, strings.ToUpper(strings.TrimSpace(method)))
		}
	}
	for name, values := range r.Header {
		name = cgiHeaderName(name)
		if strings.HasSuffix(name, "method-override") || name == "x-http-method" {
			add(strings.Join(values, ","))
		}
	}
	for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		if name, method, _ := strings.Cut(lenientPath(pair), "="); name == "_method" || name == ".method" || name == "$httpmethod" {
			add(method)
		}
	}
	return all
}

// checkRequestRules applies the rules for methods and paths. It returns the deciding verdict, and a failure if the
// request is refused.
func (g *Gateway) checkRequestRules(d destination, r *http.Request) (policy.Verdict, *failure) {
	v := g.verdict(d)
	if !g.filtersRequests(d) {
		return v, nil
	}
	for name := range r.Header {
		if n := cgiHeaderName(name); n == "x-original-url" || n == "x-rewrite-url" {
			return v, refusal(d, "the "+name+" header asks the server for a different path from the one that the rules check", "")
		}
	}
	asked := requestedMethods(r)
	if len(asked) > maxMethods {
		return v, refusal(d, "the request names too many methods", "")
	}
	if !g.hasRequestRules(d) {
		return v, nil
	}
	path, err := policy.CanonicalPath(rawPath(r))
	if err != nil {
		return v, refusal(d, err.Error()+", and the rules for this host go by path", "")
	}
	for _, method := range asked {
		v = g.upstream.policyFor(d).Request(d.name, d.port, method, path)
		if !v.Allowed() {
			return v, requestRefusal(d, v, g.verdict(d), method, path)
		}
	}
	return v, nil
}

// requestRefusal returns the failure for a request that v refuses. nearest is the verdict that allowed the connection.
func requestRefusal(d destination, v, nearest policy.Verdict, method, path string) *failure {
	f := refusal(d, clip(method+" "+path)+": "+v.String(), "")
	f.Event = f.withVerdict(v)
	if v.Outcome == policy.Unmatched {
		f.Reason += "; other requests are " + nearest.String()
	}
	if v.Layer == policy.LayerLogins {
		f.Remedy = "log in outside the sandbox, and run paddock auth import AGENT"
		return f
	}
	// The client chose the path, and a * in it would make the suggested rule wider than this request.
	rule, err := policy.ParseRule(policy.Allow, ruleToAllow(policy.Verdict{}, d)+cmp.Or(strings.TrimSuffix(path, "/"), "/")+" "+method)
	if err == nil && !strings.Contains(path, "*") {
		f.Allow = []string{rule.String()}
	}
	return f
}

// filterAndSend calls send with a request for d, if the request rules, the gh login's limits and the push lines
// allow it. The request is canceled if the rules change to forbid it.
func (g *Gateway) filterAndSend(w http.ResponseWriter, r *http.Request, d destination, send func(*http.Request, Event)) {
	v, f := g.checkRequestRules(d, r)
	if f != nil {
		g.failRequest(w, r, f)
		return
	}
	// Forwarding modifies the request, so later checks use a copy.
	asked := r.Clone(r.Context())
	r, unwatch := g.watchRequest(r, func() *failure {
		// If the destination itself is refused, the connection's own watch cuts and reports it.
		if _, f := g.checkRequestRules(d, asked); f != nil && g.checkDestination(d) == nil {
			return &failure{f.withRequest(asked)}
		}
		return nil
	})
	defer unwatch()
	g.guardGitHubLogin(w, r, d, func(r *http.Request) {
		g.guardPush(w, r, d, func(r *http.Request) { send(r, newEvent(Requested, d).withVerdict(v).withRequest(r)) })
	})
}

// keepRawPath makes u use the path exactly as the client spelled it.
func keepRawPath(u *url.URL, r *http.Request) {
	if path := rawPath(r); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		u.Opaque = path
	}
}
