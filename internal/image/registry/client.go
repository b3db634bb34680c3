// Package registry pulls images from an OCI registry, using the logins of `docker login` and the host's proxies and
// CAs. Start reading at [Parse] and [New].
//
// The library go-containerregistry parses names, answers authentication challenges and retries after network errors.
// Its package remote is not used, because that cannot resume a layer, and reads a manifest of up to 100 MiB and a
// config of any size into memory.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/paddock-sandbox/paddock/internal/network/hostproxy/download"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Client reads one repository.
type Client struct {
	ref    Reference
	http   *http.Client
	auth   *authTransport
	scheme string
}

// New returns a client for the reference's repository.
func New(h host.Host, ref Reference) (*Client, error) {
	client, err := download.Client(h)
	if err != nil {
		return nil, err
	}
	guarded := guardTransport{next: client.Transport, registry: ref.Registry}
	auth := &authTransport{host: h, ref: ref, next: retryTransport{next: transport.NewRetry(guarded)}, byHost: map[string]http.RoundTripper{}}
	client.Transport = auth
	return &Client{ref: ref, http: client, auth: auth, scheme: "https"}, nil
}

// get requests a path in the repository. It fails unless the status is 200 or 206.
func (c *Client) get(ctx context.Context, path string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.scheme+"://"+c.ref.apiHost()+"/v2/"+c.ref.Repository+"/"+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.explain(err)
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return nil, c.explainStatus(statusError{response.Request.URL.Host, response.StatusCode})
	}
	return response, nil
}

// explain adds a hint to the error of a failed request. It drops the request's URL, because the URLs of a blob store
// are signed. It also drops the response's body, because that of a token service may hold a secret.
func (c *Client) explain(err error) error {
	if refused, ok := errors.AsType[*transport.Error](err); ok {
		return c.explainStatus(statusError{refused.Request.URL.Host, refused.StatusCode})
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return c.explain(withURL.Err)
	}
	next := msg.Hint(err)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		next = "if its CA is your company's, name a file that holds it in SSL_CERT_FILE"
	} else if next == "" {
		next = "check the registry's name and your network; behind a proxy, set HTTPS_PROXY"
	}
	// If a response has no token, the library quotes it after the first line of its error.
	if first, _, quotes := strings.Cut(err.Error(), ":\n"); quotes {
		err = errors.New(first)
	}
	return msg.WithHint(err, next)
}

// A statusError is a response with an unexpected HTTP status.
type statusError struct {
	host string
	code int
}

func (e statusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.host, e.code, http.StatusText(e.code))
}

// explainStatus adds the hint that suits the status.
func (c *Client) explainStatus(err statusError) error {
	const local = "; for an image of your local engine, write docker-daemon:NAME"
	switch err.code {
	case http.StatusUnauthorized, http.StatusForbidden:
		if cause := c.auth.loginError(); cause != nil {
			// The cause is not wrapped, because a missing helper would then be mistaken for a missing command.
			return msg.WithHint(fmt.Errorf("%w, after %s", err, cause.Error()), msg.Hint(cause))
		}
		return msg.WithHint(err, "check the name, or run docker login "+c.ref.Registry+local)
	case http.StatusNotFound:
		return msg.WithHint(err, "check the name and the tag"+local)
	case http.StatusTooManyRequests:
		return msg.WithHint(err, "try again later, or run docker login "+c.ref.Registry)
	}
	return msg.WithHint(err, "try again later")
}
