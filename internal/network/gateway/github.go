package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/github"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A GitHubLogin limits the use of a secret that holds the user's gh login.
type GitHubLogin struct {
	// Secret is that secret's name, and StandIn its stand-in.
	Secret, StandIn string
	Grant           spec.Grant
	// Cleared reports whether the user has taken the login back. It is called for each request that carries it.
	Cleared func() bool
}

// gitHubLogin returns the login that is bound to d, if there is one.
func (g *Gateway) gitHubLogin(d destination) (GitHubLogin, bool) {
	for _, login := range g.currentSettings().gitHubLogins {
		if d.port == httpsPort && slices.Contains(github.Hosts(login.Grant.Host), d.name) {
			return login, true
		}
	}
	return GitHubLogin{}, false
}

// guardGitHubLogin calls pass with the request, unless it uses the user's gh login for more than was granted.
func (g *Gateway) guardGitHubLogin(w http.ResponseWriter, r *http.Request, d destination, pass func(*http.Request)) {
	login, bound := g.gitHubLogin(d)
	if !bound {
		pass(r)
		return
	}
	headers := g.secretsFor(d).HeadersWith(r.Header, login.Secret)
	if len(headers) == 0 {
		pass(r)
		return
	}
	decision, err := g.checkGitHubRequest(r, d, login)
	if err != nil {
		g.failRequest(w, r, refusal(d, msg.Escape(err.Error()), msg.Hint(err)))
		return
	}
	out := r.WithContext(r.Context())
	out.Header = r.Header.Clone()
	if decision.Anonymous {
		for _, name := range headers {
			delete(out.Header, name)
		}
	}
	if decision.Body != nil {
		out.Body = readCloser{bytes.NewReader(decision.Body), r.Body}
		out.ContentLength, out.TransferEncoding = int64(len(decision.Body)), nil
		out.Header.Set("Content-Type", decision.ContentType)
		out.Header.Del("Content-Encoding")
		out.Header.Del("Content-Length")
	}
	pass(out)
}

// checkGitHubRequest decides on a request that carries the login's stand-in, and fetches the token if none has been
// needed before.
func (g *Gateway) checkGitHubRequest(r *http.Request, d destination, login GitHubLogin) (github.Decision, error) {
	if login.Cleared() {
		return github.Decision{}, msg.WithHint(errors.New("the gh login has been cleared"), "the user can run paddock auth import gh outside")
	}
	if len(requestedMethods(r)) > 1 {
		return github.Decision{}, errors.New("a request with the gh login cannot override its method")
	}
	hasToken := g.secretsFor(d).Load(g.ctx, login.Secret)
	if !hasToken {
		return github.Decision{}, msg.WithHint(errors.New("gh gave no token for "+login.Grant.Host),
			"the user can run gh auth login --hostname "+login.Grant.Host+" outside")
	}
	var reserved int64
	defer func() { g.replayBytes.Add(-reserved) }()
	return github.Check(login.Grant, github.Request{
		Host: d.name, Method: r.Method, Path: rawPath(r), Query: r.URL.RawQuery,
		Body: func() ([]byte, error) {
			reserved = github.MaxBody
			if g.replayBytes.Add(reserved) > maxReplayTotal {
				return nil, errors.New("too many requests are being checked already")
			}
			return readGitHubBody(r.Body)
		},
		Ask: func(body []byte) ([]byte, error) { return g.askGitHub(r.Context(), d, login, body) },
	})
}

func readGitHubBody(body io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(body, github.MaxBody+1))
	if err != nil || len(data) > github.MaxBody {
		return nil, errors.New("the body is cut short, or too large to check")
	}
	return data, nil
}

// askGitHub sends a GraphQL request of the gateway's own to d, with the login. It is logged like any other request.
func (g *Gateway) askGitHub(ctx context.Context, d destination, login GitHubLogin, body []byte) ([]byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, github.GraphQLURL(login.Grant.Host), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.RequestURI, r.URL.Host = r.URL.Path, d.String()
	e := newEvent(Requested, d).withRequest(r)
	r.RequestURI = ""
	r.Header.Set("Authorization", "Bearer "+login.StandIn)
	r.Header.Set("Content-Type", "application/json")
	resp, err := g.sendWithSecrets(g.upstream.pool(d)(), &echoWriter{}, r, d, e)
	if err != nil {
		return nil, errors.New("GitHub could not be asked which repository the request is for")
	}
	defer resp.Body.Close()
	return readGitHubBody(resp.Body)
}
