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

// An authTransport is anonymous to each host until that host answers 401. From then on, one of the library's transports
// serves the host, and renews its token. Only the registry gets the user's login, and never a host that it redirects to.
type authTransport struct {
	host host.Host
	ref  Reference
	next http.RoundTripper

	mu     sync.Mutex
	byHost map[string]http.RoundTripper
	// login is looked for once, and only when the registry asks, as a helper may prompt.
	login    authn.Authenticator
	loginErr error
}

func (t *authTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.mu.Lock()
	authorized := t.byHost[r.URL.Host]
	t.mu.Unlock()
	if authorized == nil {
		response, err := t.next.RoundTrip(r)
		if err != nil || response.StatusCode != http.StatusUnauthorized {
			return response, err
		}
		response.Body.Close()
		authorized, err = t.authorize(r.Context(), response)
		if err != nil {
			return nil, msg.WithHint(fmt.Errorf("getting a token for %s: %w", r.URL.Host, err),
				"a token service needs HTTPS, and a name in place of a private or loopback address; or run docker pull, and write docker-daemon:NAME")
		}
	}
	return authorized.RoundTrip(r.Clone(r.Context())) // the library changes the request that it is given
}

// authorize makes the transport for the host that has answered 401.
func (t *authTransport) authorize(ctx context.Context, refusal *http.Response) (http.RoundTripper, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	asker := refusal.Request.URL.Host
	if authorized := t.byHost[asker]; authorized != nil {
		return authorized, nil
	}
	registry, err := name.NewRegistry(asker)
	if err != nil {
		return nil, err
	}
	next := pingTransport{refusal: refusal, next: t.next}
	challenge, err := transport.Ping(ctx, registry, next)
	if err != nil {
		return nil, err
	}
	login, scopes := authn.Anonymous, strings.Fields(challenge.Parameters["scope"])
	if asker == t.ref.apiHost() {
		if t.login == nil {
			// An image that is open to all needs no login, so the error is kept for a refusal.
			var found authn.AuthConfig
			found, t.loginErr = findLogin(ctx, t.host, t.ref.Registry)
			t.login = authn.FromConfig(found)
		}
		login, scopes = t.login, []string{registry.Repo(t.ref.Repository).Scope(transport.PullScope)}
	}
	authorized, err := transport.NewWithContext(ctx, registry, login, next, scopes)
	if err != nil {
		return nil, err
	}
	t.byHost[asker] = authorized
	return authorized, nil
}

// loginError says why the user's login could not be read, if it was looked for.
func (t *authTransport) loginError() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.loginErr
}

// A pingTransport answers the library's opening request, GET /v2/, with a 401 that the host has already given.
// A real one could be redirected to a stranger, who would then choose where the login goes, or be open while the repository is not.
type pingTransport struct {
	refusal *http.Response
	next    http.RoundTripper
}

func (t pingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet || r.URL.RequestURI() != "/v2/" {
		return t.next.RoundTrip(r)
	}
	return &http.Response{StatusCode: http.StatusUnauthorized, Header: t.refusal.Header, Body: http.NoBody, Request: t.refusal.Request}, nil
}
