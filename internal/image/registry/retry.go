package registry

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

const (
	// firstBusyPause is the shortest wait before retrying a busy server. The wait triples with each attempt.
	firstBusyPause = time.Second
	// maxRetryAfter is the longest wait that a server can ask for. If it asks for more, the request is not retried.
	maxRetryAfter = time.Minute
)

// A retryTransport retries a request to a busy server, and waits as long as the server asks. The library never reads
// Retry-After.
type retryTransport struct {
	next http.RoundTripper
}

func (t retryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	for attempt, pause := 1, firstBusyPause; ; attempt, pause = attempt+1, 3*pause {
		response, err := t.next.RoundTrip(req)
		if err != nil || !isBusy(response.StatusCode) || attempt == maxAttempts {
			return response, err
		}
		asked := retryAfter(response.Header)
		if asked > maxRetryAfter {
			return response, nil
		}
		response.Body.Close()
		select {
		case <-time.After(max(pause, asked)):
		case <-req.Context().Done():
			return nil, context.Cause(req.Context())
		}
	}
}

// isBusy reports whether a status may be temporary. 499 comes from nginx, and 522 from Cloudflare.
func isBusy(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, 499, 522:
		return true
	}
	return false
}

// retryAfter returns the wait that a Retry-After header asks for, in seconds or as a date. It returns zero if there is
// none.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	// ParseUint returns its maximum for a number that is too large, and zero for anything that is not a number.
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
