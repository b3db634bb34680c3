package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
)

const (
	// A body of up to maxReplay bytes is kept, so that it can be sent again with a renewed secret.
	maxReplay = 8 << 20
	// maxReplayTotal bounds all of those together. Beyond it a request is sent once.
	maxReplayTotal = 64 << 20
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// send makes one request of a server, and reports it as e.
func (g *Gateway) send(transport http.RoundTripper, r *http.Request, e Event) (*http.Response, error) {
	resp, err := transport.RoundTrip(r)
	if err == nil {
		e.Status = resp.StatusCode
	}
	if _, refused := errors.AsType[*failure](err); !refused {
		g.report(e)
	}
	return resp, err
}

// sendWithSecrets swaps in the secrets of d, and leaves in w what swaps them back. If the server refuses
// a value that can be renewed, it tries once more with the new one: a 401 says that the request was not applied.
func (g *Gateway) sendWithSecrets(transport http.RoundTripper, w *echoWriter, r *http.Request, d destination, e Event) (*http.Response, error) {
	swapped := func() *http.Request {
		out := r.WithContext(r.Context()) // a deep copy would miss the trailers, which come later
		out.Header = r.Header.Clone()
		w.echo = g.bound(d).Swap(out.Header)
		e.Secrets = w.echo.Used()
		return out
	}
	first := swapped()
	if !w.echo.Renewable() {
		return g.send(transport, first, e)
	}
	rewind, release, err := g.keep(r)
	if err != nil {
		return nil, err
	}
	defer release()
	repeatable := rewind(first)
	resp, err := g.send(transport, first, e)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	changed := w.echo.Renew(g.ctx, func(name string, err error) {
		renewal := eventAt(Renewed, d)
		if renewal.Secrets = []string{name}; err != nil {
			renewal.Reason = err.Error()
		}
		g.report(renewal)
	})
	if !changed || !repeatable {
		return resp, nil
	}
	_ = resp.Body.Close()
	second := swapped()
	rewind(second)
	return g.send(transport, second, e)
}

// keep reads a body of known, modest length. Then rewind gives a request that body afresh, and reports that it could.
func (g *Gateway) keep(r *http.Request) (rewind func(*http.Request) bool, release func(), err error) {
	size := r.ContentLength
	if size <= 0 || size > maxReplay {
		return func(*http.Request) bool { return r.Body == nil }, func() {}, nil
	}
	release = func() { g.kept.Add(-size) }
	if g.kept.Add(size) > maxReplayTotal {
		release()
		return func(*http.Request) bool { return false }, func() {}, nil
	}
	// Reading on to the end brings in the trailers.
	body := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := body.ReadFrom(r.Body); err != nil {
		release()
		return nil, nil, err
	}
	return func(out *http.Request) bool {
		out.Body = io.NopCloser(bytes.NewReader(body.Bytes()))
		return true
	}, release, nil
}
