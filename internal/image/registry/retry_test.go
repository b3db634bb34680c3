package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// A busyServer always gives one answer, and notes how long after its start each request came.
type busyServer struct {
	status   int
	header   http.Header
	start    time.Time
	requests []time.Duration
}

func (s *busyServer) RoundTrip(*http.Request) (*http.Response, error) {
	s.requests = append(s.requests, time.Since(s.start))
	return &http.Response{StatusCode: s.status, Header: s.header, Body: http.NoBody}, nil
}

func (s *busyServer) ask(ctx context.Context) error {
	s.start = time.Now()
	response, err := retryTransport{next: s}.RoundTrip(new(http.Request).WithContext(ctx))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// The clock of synctest starts at midnight on 1 January 2000.
func TestRetriesWaitAsAsked(t *testing.T) {
	for _, c := range []struct {
		status            int
		after, date, want string
	}{
		{429, "20", "", "[0s 20s 40s]"},
		{503, "60", "", "[0s 1m0s 2m0s]"},
		{503, "61", "", "[0s]"},
		{429, "99999999999999999999999", "", "[0s]"},
		{503, "", "", "[0s 1s 4s]"},
		{503, "0", "", "[0s 1s 4s]"},
		{503, "-5", "", "[0s 1s 4s]"},
		{503, "soon", "", "[0s 1s 4s]"},
		{429, "Sat, 01 Jan 2000 00:00:30 GMT", "", "[0s 30s 33s]"},
		{429, "Mon, 01 Jan 2001 00:00:30 GMT", "Mon, 01 Jan 2001 00:00:20 GMT", "[0s 10s 20s]"},
		{404, "20", "", "[0s]"},
		{200, "20", "", "[0s]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &busyServer{status: c.status, header: http.Header{"Retry-After": {c.after}, "Date": {c.date}}}
			err := server.ask(t.Context())
			if got := fmt.Sprint(server.requests); got != c.want || err != nil {
				t.Errorf("%d with %q: the requests came at %s, want %s: %v", c.status, c.after, got, c.want, err)
			}
		})
	}
}

func TestWaitEndsWithThePull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		server := &busyServer{status: 429, header: http.Header{"Retry-After": {"60"}}}
		err := server.ask(ctx)
		if waited := time.Since(server.start); !errors.Is(err, context.DeadlineExceeded) || waited != time.Second {
			t.Errorf("got %v after %v", err, waited)
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("4294967296", "")
	f.Add("Sat, 01 Jan 2000 00:00:30 GMT", "Fri, 31 Dec 9999 00:00:00 GMT")
	f.Fuzz(func(t *testing.T, after, date string) {
		if wait := retryAfter(http.Header{"Retry-After": {after}, "Date": {date}}); wait < 0 {
			t.Errorf("the wait is %v", wait)
		}
	})
}
