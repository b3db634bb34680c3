package blocklist

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/network/hostproxy/download"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// fetchTimeouts limits how long a server may take to begin its response (answer) and to finish it (total).
type fetchTimeouts struct{ answer, total time.Duration }

var (
	longTimeouts = fetchTimeouts{30 * time.Second, 5 * time.Minute}
	// shortTimeouts apply when a starting sandbox has an old copy to fall back on.
	shortTimeouts = fetchTimeouts{3 * time.Second, 30 * time.Second}
)

// fetch downloads and compiles a list. It returns nil if the server says that old is still current. Its errors never
// contain the address, which may hold credentials.
func fetch(ctx context.Context, h host.Host, address string, old *table, timeouts fetchTimeouts) (file []byte, err error) {
	client, err := download.Client(h)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	cancelAfter := func(timeout time.Duration, reason string) *time.Timer {
		return time.AfterFunc(timeout, func() { cancel(fmt.Errorf("%s after %v", reason, timeout)) })
	}
	answerTimer := cancelAfter(timeouts.answer, "no answer")
	defer answerTimer.Stop()
	totalTimer := cancelAfter(timeouts.total, "not complete")
	defer totalTimer.Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		} else if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
	}()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "paddock")
	if old != nil && old.ETag != "" {
		request.Header.Set("If-None-Match", old.ETag)
	} else if old != nil && old.Modified != "" {
		request.Header.Set("If-Modified-Since", old.Modified)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answerTimer.Stop()
	switch code := response.StatusCode; {
	case code == http.StatusNotModified && old != nil:
		return nil, nil
	case code != http.StatusOK:
		return nil, fmt.Errorf("the server answered %d %s", code, http.StatusText(code))
	}
	return compile(response.Body, header{ETag: response.Header.Get("ETag"), Modified: response.Header.Get("Last-Modified")})
}

// showProgress shows the elapsed seconds on stderr until stop is called. It prints nothing during the first second, or
// if stderr is not a terminal.
func showProgress(name string) (stop func()) {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil {
		return func() {}
	}
	if width < 2 {
		width = 80
	}
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		const erase = "\r\x1b[K"
		ticks := time.Tick(time.Second)
		for seconds := 1; ; seconds++ {
			select {
			case <-ticks:
				// The line is cut to the terminal's width, because a wrapped line could not be erased.
				fmt.Fprintf(os.Stderr, "%s%.*s", erase, width-1, fmt.Sprintf("paddock: fetching a list (%ds): %s", seconds, name))
			case <-done:
				if seconds > 1 {
					fmt.Fprint(os.Stderr, erase)
				}
				return
			}
		}
	})
	return func() { close(done); showing.Wait() }
}
