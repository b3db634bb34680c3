package registry

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// An authTransport sends anonymous requests to each host until that host answers 401. From then on, a transport from
// go-containerregistry serves that host and renews its token. Only the registry gets the user's login, never a host
// that it redirects to.
type authTransport struct {
	host host.Host
	ref  Reference
	next http.RoundTripper

	mu     sync.Mutex
	byHost map[string]http.RoundTripper
	// login is looked up once, and only when the registry asks for it, because a credential helper may prompt the user.
	login    authn.Authenticator
	loginErr error
}

func (t *authTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.mu.Lock()
	authorized := t.byHost[req.URL.Host]
	t.mu.Unlock()
	if authorized == nil {
		response, err := t.next.RoundTrip(req)
		if err != nil || response.StatusCode != http.StatusUnauthorized {
			return response, err
		}
		response.Body.Close()
		authorized, err = t.authorize(req.Context(), response)
		if err != nil {
			return nil, msg.WithHint(fmt.Errorf("getting a token for %s: %w", req.URL.Host, err),
				"a token service needs HTTPS, and a name in place of a private or loopback address; or run docker pull, and write docker-daemon:NAME")
		}
	}
	return authorized.RoundTrip(req.Clone(req.Context())) // The library modifies the request that it is given.
}

// authorize returns the authenticating transport for a host that has answered 401.
func (t *authTransport) authorize(ctx context.Context, unauthorized *http.Response) (http.RoundTripper, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	challenger := unauthorized.Request.URL.Host
	if authorized := t.byHost[challenger]; authorized != nil {
		return authorized, nil
	}
	registry, err := name.NewRegistry(challenger)
	if err != nil {
		return nil, err
	}
	next := pingTransport{unauthorized: unauthorized, next: t.next}
	challenge, err := transport.Ping(ctx, registry, next)
	if err != nil {
		return nil, err
	}
	login := authn.Anonymous
	scopes := strings.Fields(challenge.Parameters["scope"])
	if challenger == t.ref.apiHost() {
		if t.login == nil {
			// A public image needs no login, so this error is reported only if the registry refuses a request.
			var found authn.AuthConfig
			found, t.loginErr = findLogin(ctx, t.host, t.ref.Registry)
			t.login = authn.FromConfig(found)
		}
		login = t.login
		scopes = []string{registry.Repo(t.ref.Repository).Scope(transport.PullScope)}
	}
	authorized, err := transport.NewWithContext(ctx, registry, login, next, scopes)
	if err != nil {
		return nil, err
	}
	t.byHost[challenger] = authorized
	return authorized, nil
}

// loginError returns the reason why the user's login could not be read, if it has been looked up.
func (t *authTransport) loginError() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.loginErr
}

// A pingTransport answers the library's first request, GET /v2/, with the 401 response that the host has already sent.
// A real request could be redirected to another host, which would then choose where the login is sent. It could also
// succeed although the repository needs a login.
type pingTransport struct {
	unauthorized *http.Response
	next         http.RoundTripper
}

func (t pingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet || r.URL.RequestURI() != "/v2/" {
		return t.next.RoundTrip(r)
	}
	return &http.Response{StatusCode: http.StatusUnauthorized, Header: t.unauthorized.Header, Body: http.NoBody, Request: t.unauthorized.Request}, nil
}
