package registry

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

const (
	// firstBusyPause is the least wait for a busy server. It triples with each attempt.
	firstBusyPause = time.Second
	// maxRetryAfter is the longest wait that a server can ask for. If it asks for more, its answer is final.
	maxRetryAfter = time.Minute
)

// A retryTransport repeats a request to a busy server, and waits for as long as that asks. The library never reads Retry-After.
type retryTransport struct {
	next http.RoundTripper
}

func (t retryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	for attempt, pause := 1, firstBusyPause; ; attempt, pause = attempt+1, 3*pause {
		response, err := t.next.RoundTrip(r)
		if err != nil || !isBusy(response.StatusCode) || attempt == attempts {
			return response, err
		}
		asked := retryAfter(response.Header)
		if asked > maxRetryAfter {
			return response, nil
		}
		response.Body.Close()
		select {
		case <-time.After(max(pause, asked)):
		case <-r.Context().Done():
			return nil, context.Cause(r.Context())
		}
	}
}

// isBusy reports whether a status may pass by itself. 499 is nginx's and 522 is Cloudflare's.
func isBusy(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, 499, 522:
		return true
	}
	return false
}

// retryAfter returns the wait that an answer asks for, in seconds or by a date. It is zero if there is none.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	// A number that is too large gives the largest, and anything else gives zero.
	seconds, _ := strconv.ParseUint(value, 10, 32)
	until, err := http.ParseTime(value)
	if err != nil {
		return time.Duration(seconds) * time.Second
	}
	// The server's clock may differ from ours.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(0, until.Sub(now))
}
