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

// idleTimeout is how long a server may be silent.
const idleTimeout = time.Minute

// A guardTransport decides where a pull may go, and ends a request whose server falls silent.
// It lies below the library, so it also sees the requests for tokens and their redirects.
type guardTransport struct {
	next     http.RoundTripper
	registry string
}

func (t guardTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.mayVisit(r.URL); err != nil {
		return nil, err
	}
	if r.Response != nil && r.Method != http.MethodGet && r.URL.Host != r.Response.Request.URL.Host {
		return nil, errors.New("the token service sends the login on to another host")
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	w := &watched{cancel: cancel, silence: time.AfterFunc(idleTimeout, func() { cancel(fmt.Errorf("the server was silent for %v", idleTimeout)) })}
	r = r.Clone(ctx)
	r.Header.Set("User-Agent", "paddock")
	r.Header.Set("Accept-Encoding", "identity") // Go would unpack a layer that is served as gzip
	r.Header.Del("Referer")                     // it would hand the query to another server
	if r.GetBody != nil {
		r.Body, _ = r.GetBody() // a request may be repeated, and its body is a string
	}
	response, err := t.next.RoundTrip(r)
	if err != nil {
		w.stop()
		return nil, err
	}
	w.body, response.Body = response.Body, w
	return response, nil
}

// mayVisit judges an address that the registry may have chosen.
func (t guardTransport) mayVisit(u *url.URL) error {
	local := onLoopback(u.Host)
	switch {
	case local && !onLoopback(t.registry):
		return errors.New("the registry sends paddock to this machine's loopback")
	case u.Scheme != "https" && !local:
		return errors.New("the registry sends paddock to an address that is not HTTPS")
	}
	return nil
}

// A watched body fails when its server falls silent.
type watched struct {
	body    io.ReadCloser
	silence *time.Timer
	cancel  context.CancelCauseFunc
}

func (w *watched) Read(p []byte) (int, error) {
	w.silence.Reset(idleTimeout)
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
