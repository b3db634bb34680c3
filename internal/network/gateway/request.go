package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// maxMethods counts a request's own, and those in its overrides.
const maxMethods = 4

func (g *Gateway) hasRequestRules(d destination) bool {
	return d.name != "" && g.upstream.policyFor(d).Inspects(d.name, d.port)
}

// judgesRequests reports whether no byte may reach d but as part of a request that was read and judged.
func (g *Gateway) judgesRequests(d destination) bool {
	return g.guardsPushes(d) || g.hasRequestRules(d)
}

// unread refuses a connection to such a host that does not carry requests the gateway can read.
func (g *Gateway) unread(d destination) *failure {
	const what = "the client spoke neither HTTPS nor HTTP/1"
	if g.guardsPushes(d) {
		return g.unreadPush(d, what)
	}
	f := refusal(d, what+", and the rules for this host go by method and path", "")
	f.Event = f.by(g.verdict(d))
	return f
}

// rawPath returns the path of a request's target as it was sent, also if the target is a whole URL.
func rawPath(r *http.Request) string {
	target, _, _ := strings.Cut(r.RequestURI, "?")
	if _, rest, absolute := strings.Cut(target, "://"); absolute && !strings.HasPrefix(target, "/") {
		_, path, _ := strings.Cut(rest, "/")
		return "/" + path
	}
	return target
}

// headerName spells a name as CGI servers see it, to which a hyphen and an underscore are the same.
func headerName(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "-")) }

// methods returns the request's method, and any other that it asks the server to take it for.
func methods(r *http.Request) []string {
	all := []string{r.Method}
	add := func(list string) {
		for method := range strings.SplitSeq(list, ",") {
			all = append(all, strings.ToUpper(strings.TrimSpace(method)))
		}
	}
	for name, values := range r.Header {
		if name = headerName(name); strings.HasSuffix(name, "method-override") || name == "x-http-method" {
			add(strings.Join(values, ","))
		}
	}
	for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		if name, method, _ := strings.Cut(lenient(pair), "="); name == "_method" || name == ".method" || name == "$httpmethod" {
			add(method)
		}
	}
	return all
}

// judgeByRules applies the request rules, and returns the verdict that lets the request through.
func (g *Gateway) judgeByRules(d destination, r *http.Request) (policy.Verdict, *failure) {
	v := g.verdict(d)
	if !g.judgesRequests(d) {
		return v, nil
	}
	for name := range r.Header {
		if n := headerName(name); n == "x-original-url" || n == "x-rewrite-url" {
			return v, refusal(d, "the "+name+" header asks the server for another path than the one that is judged", "")
		}
	}
	asked := methods(r)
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
		if v = g.upstream.policyFor(d).Request(d.name, d.port, method, path); !v.Allowed() {
			return v, requestRuledOut(d, v, g.verdict(d), method, path)
		}
	}
	return v, nil
}

// requestRuledOut is the refusal of a request by v, on a connection that nearest let through.
func requestRuledOut(d destination, v, nearest policy.Verdict, method, path string) *failure {
	f := refusal(d, clip(method+" "+path)+": "+v.String(), "")
	f.Event = f.by(v)
	if v.Outcome == policy.Unmatched {
		f.Reason += "; other requests are " + nearest.String()
	}
	// The client chose the path. A * in it would make the rule wider than the request.
	rule, err := policy.ParseRule(policy.Allow, allowing(policy.Verdict{}, d)+cmp.Or(strings.TrimSuffix(path, "/"), "/")+" "+method)
	if err == nil && !strings.Contains(path, "*") {
		f.Allow = []string{rule.String()}
	}
	return f
}

// pass sends on a request that is for d, if the request rules and the push lines let it through.
func (g *Gateway) pass(w http.ResponseWriter, r *http.Request, d destination, send func(*http.Request, Event)) {
	v, f := g.judgeByRules(d, r)
	if f != nil {
		g.fail(w, r, f)
		return
	}
	// Passing a request on changes it, so a copy is what is judged again.
	asked := r.Clone(r.Context())
	r, untie := g.tieRequest(r, func() *failure {
		// A destination that is refused takes the whole connection with it.
		if _, f := g.judgeByRules(d, asked); f != nil && g.judge(d) == nil {
			return &failure{f.about(asked)}
		}
		return nil
	})
	defer untie()
	g.guardPush(w, r, d, func(r *http.Request) { send(r, eventAt(Requested, d).by(v).about(r)) })
}

// keepPath has u say the path just as the client did.
func keepPath(u *url.URL, r *http.Request) {
	if path := rawPath(r); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		u.Opaque = path
	}
}
