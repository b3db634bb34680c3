package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// idleTimeout is how long a server may send nothing.
const idleTimeout = time.Minute

// A guardTransport restricts which URLs a pull may visit, and cancels a request whose server goes idle. It sits below
// the library's transports, so it also sees the token requests and their redirects.
type guardTransport struct {
	next     http.RoundTripper
	registry string
}

func (t guardTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := t.checkURL(req.URL); err != nil {
		return nil, err
	}
	// Response is set only on a redirected request. The only request that is not a GET is the one that posts a login.
	redirectedToOtherHost := req.Response != nil && req.URL.Host != req.Response.Request.URL.Host
	if redirectedToOtherHost && req.Method != http.MethodGet {
		return nil, errors.New("the token service sends the login on to another host")
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(idleTimeout, func() { cancel(fmt.Errorf("timed out: the server sent nothing for %v", idleTimeout)) })
	body := &idleTimeoutBody{cancel: cancel, timer: timer}
	req = req.Clone(ctx)
	req.Header.Set("User-Agent", "paddock")
	req.Header.Set("Accept-Encoding", "identity") // Otherwise Go would decompress a layer that is served as gzip.
	req.Header.Del("Referer")                     // It would reveal the URL's query to another server.
	if req.GetBody != nil {
		req.Body, _ = req.GetBody() // The request may be a retry. Its body is a string, so this cannot fail.
	}
	response, err := t.next.RoundTrip(req)
	if err != nil {
		body.stop()
		return nil, err
	}
	body.body = response.Body
	response.Body = body
	return response, nil
}

// checkURL refuses a URL that a registry must not send paddock to.
func (t guardTransport) checkURL(u *url.URL) error {
	local := onLoopback(u.Host)
	switch {
	case local && !onLoopback(t.registry):
		return errors.New("the registry sends paddock to this machine's loopback")
	case u.Scheme != "https" && !local:
		return errors.New("the registry sends paddock to an address that is not HTTPS")
	}
	return nil
}

// An idleTimeoutBody is a response body that fails when the server sends nothing for idleTimeout.
type idleTimeoutBody struct {
	body   io.ReadCloser
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func (b *idleTimeoutBody) Read(p []byte) (int, error) {
	b.timer.Reset(idleTimeout)
	return b.body.Read(p)
}

func (b *idleTimeoutBody) Close() error {
	defer b.stop()
	return b.body.Close()
}

func (b *idleTimeoutBody) stop() {
	b.timer.Stop()
	b.cancel(nil)
}
