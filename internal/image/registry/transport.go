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

func (t guardTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.checkURL(r.URL); err != nil {
		return nil, err
	}
	if r.Response != nil && r.Method != http.MethodGet && r.URL.Host != r.Response.Request.URL.Host {
		return nil, errors.New("the token service sends the login on to another host")
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	timer := time.AfterFunc(idleTimeout, func() { cancel(fmt.Errorf("timed out: the server sent nothing for %v", idleTimeout)) })
	w := &idleTimeoutBody{cancel: cancel, timer: timer}
	r = r.Clone(ctx)
	r.Header.Set("User-Agent", "paddock")
	r.Header.Set("Accept-Encoding", "identity") // Otherwise Go would decompress a layer that is served as gzip.
	r.Header.Del("Referer")                     // It would reveal the URL's query to another server.
	if r.GetBody != nil {
		r.Body, _ = r.GetBody() // The request may be a retry. Its body is a string, so this cannot fail.
	}
	response, err := t.next.RoundTrip(r)
	if err != nil {
		w.stop()
		return nil, err
	}
	w.body = response.Body
	response.Body = w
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

func (w *idleTimeoutBody) Read(p []byte) (int, error) {
	w.timer.Reset(idleTimeout)
	return w.body.Read(p)
}

func (w *idleTimeoutBody) Close() error {
	defer w.stop()
	return w.body.Close()
}

func (w *idleTimeoutBody) stop() {
	w.timer.Stop()
	w.cancel(nil)
}
