package login

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"
)

const (
	postTimeout = 30 * time.Second
	maxAnswer   = 1 << 20
	// usualLifetime is assumed, in seconds, for an access token whose issuer does not say.
	usualLifetime = 3600
)

var (
	errRefused = errors.New("the provider no longer accepts it")
	errInDoubt = errors.New("a refresh was sent and may have used its token up, so paddock does not repeat it")
)

// A tokenRequest is what one agent sends to refresh a login, apart from the refresh token.
type tokenRequest struct {
	url    string
	fields map[string]string
	// asForm sends the fields as a form, and not as JSON.
	asForm bool
}

// A grant is an issuer's answer to a refresh. The lifetimes are in seconds.
type grant struct {
	Access          string  `json:"access_token"`
	Refresh         string  `json:"refresh_token,omitempty"`
	Identity        string  `json:"id_token,omitempty"`
	Lifetime        float64 `json:"expires_in,omitempty"`
	RefreshLifetime float64 `json:"refresh_token_expires_in,omitempty"`
	// Received is not the issuer's. It is when the answer came.
	Received time.Time `json:"paddock_received"`
}

func (g grant) after(seconds float64) time.Time {
	return g.Received.Add(time.Duration(seconds * float64(time.Second)))
}

func (g grant) expires() time.Time { return g.after(cmp.Or(g.Lifetime, usualLifetime)) }

func (r tokenRequest) encode(refreshToken string) (contentType string, body []byte) {
	r.fields["grant_type"] = "refresh_token"
	r.fields["refresh_token"] = refreshToken
	if !r.asForm {
		body, _ = json.Marshal(r.fields) // Strings cannot fail.
		return "application/json", body
	}
	form := url.Values{}
	for name, value := range r.fields {
		form.Set(name, value)
	}
	return "application/x-www-form-urlencoded", []byte(form.Encode())
}

// post sends a refresh token once. The error wraps errRefused if the token is no good, and errInDoubt if the issuer may
// have used it up. After any other error, the token is as good as before.
func (r tokenRequest) post(ctx context.Context, transport http.RoundTripper, refreshToken string) (grant, error) {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	contentType, body := r.encode(refreshToken)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url, bytes.NewReader(body))
	if err != nil {
		return grant{}, err
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("User-Agent", "paddock")
	// Without GetBody the transport cannot repeat the request, and unlike a client it follows no redirect.
	request.GetBody = nil
	response, err := transport.RoundTrip(request)
	if err != nil && connected.Load() {
		return grant{}, fmt.Errorf("%w: %w", errInDoubt, err)
	}
	if err != nil {
		return grant{}, fmt.Errorf("reaching %s: %w", request.URL.Host, err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswer)) // An answer that is cut short does not parse.
	return parseAnswer(response.StatusCode, answer)
}

// parseAnswer interprets the issuer's response. Its errors never quote the body, which may hold a token.
func parseAnswer(status int, body []byte) (grant, error) {
	var g grant
	// A field of an unexpected type is left empty, and must not cost the tokens next to it.
	_ = json.Unmarshal(body, &g)
	g.Received = time.Now()
	// OpenAI's codes are refresh_token_reused, refresh_token_expired and refresh_token_invalidated.
	namesToken := bytes.Contains(body, []byte("invalid_grant")) || bytes.Contains(body, []byte("refresh_token_"))
	switch {
	case status == http.StatusOK && g.Access != "":
		return g, nil
	case status/100 == 4 && namesToken:
		return grant{}, errRefused
	case status/100 == 4, status == http.StatusServiceUnavailable:
		return grant{}, fmt.Errorf("the provider answered with status %d", status)
	default:
		return grant{}, fmt.Errorf("%w: the answer had status %d and no token", errInDoubt, status)
	}
}
