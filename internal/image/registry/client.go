// Package registry pulls from an OCI registry, with the logins of docker login and the host's proxies and CAs.
// Start with Parse and New.
//
// go-containerregistry reads the names, answers the challenges and repeats a request after a network error. Its package remote is not used,
// because it cannot resume a layer, and reads into memory a manifest of up to 100 MiB and a config of any size.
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

// New makes a client for the reference's repository.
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

// get returns a 200 or a 206 for a path in the repository.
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
		return nil, c.refusal(statusError{response.Request.URL.Host, response.StatusCode})
	}
	return response, nil
}

// explain gives a failed request a hint. It drops the request's URL, since those of a blob store are signed,
// and the body of the answer, since that of a token service may hold a secret.
func (c *Client) explain(err error) error {
	if refused, ok := errors.AsType[*transport.Error](err); ok {
		return c.refusal(statusError{refused.Request.URL.Host, refused.StatusCode})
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
	// The library quotes an answer that has no token below the first line.
	if first, _, quotes := strings.Cut(err.Error(), ":\n"); quotes {
		err = errors.New(first)
	}
	return msg.WithHint(err, next)
}

// A statusError is an answer that is not the content.
type statusError struct {
	host string
	code int
}

func (e statusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.host, e.code, http.StatusText(e.code))
}

func (c *Client) refusal(err statusError) error {
	const local = "; for an image of your local engine, write docker-daemon:NAME"
	switch err.code {
	case http.StatusUnauthorized, http.StatusForbidden:
		if cause := c.auth.loginError(); cause != nil { // not wrapped, or a missing helper would pass for a missing command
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
