// Package registry pulls from an OCI registry, with the logins of docker login and the host's proxies and CAs.
// Start with Parse and New.
//
// go-containerregistry's own client is not used, since the packages under it take half a millisecond of every start.
package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/download"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
)

const (
	userAgent = "paddock"
	// patience is how long a server may be silent.
	patience = time.Minute
)

// A Client reads one repository.
type Client struct {
	host   host.Host
	ref    Reference
	http   *http.Client
	scheme string

	mu            sync.Mutex
	authorization string
	// login is looked for only when the registry asks, as a helper may prompt.
	login    *login
	loginErr atomic.Pointer[error]
}

// New makes a client for the reference's repository.
func New(h host.Host, ref Reference) (*Client, error) {
	client, err := download.Client(h)
	if err != nil {
		return nil, err
	}
	c, usual := &Client{host: h, ref: ref, http: client, scheme: "https"}, client.CheckRedirect
	client.CheckRedirect = func(next *http.Request, earlier []*http.Request) error {
		return cmp.Or(usual(next, earlier), c.redirect(next, earlier[0]))
	}
	return c, nil
}

// mayVisit judges an address that the registry chose.
func (c *Client) mayVisit(u *url.URL) error {
	switch local := onLoopback(u.Host); {
	case local && !onLoopback(c.ref.Registry):
		return errors.New("the registry sends paddock to this machine's loopback")
	case u.Scheme != "https" && !local:
		return errors.New("the registry sends paddock to an address that is not HTTPS")
	}
	return nil
}

func (c *Client) redirect(next, first *http.Request) error {
	if next.URL.Host != first.URL.Host {
		// Go would keep the header for a subdomain or another port, and send the body anywhere.
		if next.Header.Del("Authorization"); next.Method != http.MethodGet {
			return errors.New("the token service sends the login on to another host")
		}
	}
	return c.mayVisit(next.URL)
}

// send makes one request. Its errors hold no URL, since those of a blob store are signed.
func (c *Client) send(ctx context.Context, method, address string, header http.Header, body string) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watched{cancel: cancel, silence: time.AfterFunc(patience, func() { cancel(fmt.Errorf("the server was silent for %v", patience)) })}
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	var response *http.Response
	if err == nil {
		request.Header = header.Clone()
		request.Header.Set("User-Agent", userAgent)
		request.Header.Set("Accept-Encoding", "identity") // Go would unpack a layer that is served as gzip
		response, err = c.http.Do(request)
	}
	if err == nil {
		w.body, response.Body = response.Body, w
		return response, nil
	}
	w.stop()
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, hint.With(err, "if its CA is your company's, name a file that holds it in SSL_CERT_FILE")
	}
	return nil, hint.With(err, "check the registry's name and your network; behind a proxy, set HTTPS_PROXY")
}

// A watched body fails when its server falls silent.
type watched struct {
	body    io.ReadCloser
	silence *time.Timer
	cancel  context.CancelCauseFunc
}

func (w *watched) Read(p []byte) (int, error) {
	w.silence.Reset(patience)
	return w.body.Read(p)
}

func (w *watched) Close() error {
	defer w.stop()
	return w.body.Close()
}

func (w *watched) stop() {
	w.silence.Stop()
	w.cancel(nil)
}

// get returns a 200 or a 206 for a path in the repository. It logs in when it is asked to, also when a token has run out.
func (c *Client) get(ctx context.Context, path string, header http.Header) (*http.Response, error) {
	for asked := false; ; asked = true {
		c.mu.Lock()
		authorization := c.authorization
		c.mu.Unlock()
		if authorization != "" {
			header.Set("Authorization", authorization)
		}
		response, err := c.send(ctx, http.MethodGet, c.scheme+"://"+c.ref.apiHost()+"/v2/"+c.ref.Repository+"/"+path, header, "")
		if err != nil {
			return nil, err
		} else if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
			return response, nil
		}
		// A host that the registry redirects to has no claim on the login.
		if asked || response.StatusCode != http.StatusUnauthorized || response.Request.URL.Host != c.ref.apiHost() {
			defer response.Body.Close()
			return nil, c.refusal(response)
		}
		response.Body.Close()
		if err := c.authorize(ctx, response.Header.Values("WWW-Authenticate"), authorization); err != nil {
			return nil, err
		}
	}
}

// A statusError is an answer that is not the content.
type statusError struct {
	host string
	code int
}

func (e statusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.host, e.code, http.StatusText(e.code))
}

func (c *Client) refusal(response *http.Response) error {
	err := statusError{response.Request.URL.Host, response.StatusCode}
	const local = "; for an image of your local engine, write docker-daemon:NAME"
	switch err.code {
	case http.StatusUnauthorized, http.StatusForbidden:
		if cause := c.loginErr.Load(); cause != nil { // not wrapped, or a missing helper would pass for a missing command
			return hint.With(fmt.Errorf("%w, after %s", err, (*cause).Error()), hint.Of(*cause))
		}
		return hint.With(err, "check the name, or run docker login "+c.ref.Registry+local)
	case http.StatusNotFound:
		return hint.With(err, "check the name and the tag"+local)
	case http.StatusTooManyRequests:
		return hint.With(err, "try again later, or run docker login "+c.ref.Registry)
	}
	return hint.With(err, "try again later")
}
