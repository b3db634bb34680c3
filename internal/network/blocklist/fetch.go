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

// patience is how long a server has to start its answer, and to end it.
type patience struct{ answer, total time.Duration }

var (
	patient = patience{30 * time.Second, 5 * time.Minute}
	// brief is for a start that has an old copy to fall back on.
	brief = patience{3 * time.Second, 30 * time.Second}
)

// fetch returns the compiled list, or nil if old is still current. Its errors do not hold the address.
func fetch(ctx context.Context, h host.Host, address string, old *table, limit patience) (file []byte, err error) {
	client, err := download.Client(h)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	giveUp := func(after time.Duration, what string) *time.Timer {
		return time.AfterFunc(after, func() { cancel(fmt.Errorf("%s after %v", what, after)) })
	}
	silent := giveUp(limit.answer, "no answer")
	defer silent.Stop()
	defer giveUp(limit.total, "not complete").Stop()
	defer func() {
		if withURL := new(url.Error); err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		} else if errors.As(err, &withURL) {
			err = withURL.Err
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
	silent.Stop()
	switch code := response.StatusCode; {
	case code == http.StatusNotModified && old != nil:
		return nil, nil
	case code != http.StatusOK:
		return nil, fmt.Errorf("the server answered %d %s", code, http.StatusText(code))
	}
	return compile(response.Body, header{ETag: response.Header.Get("ETag"), Modified: response.Header.Get("Last-Modified")})
}

// showProgress counts the seconds on a terminal, from the first, until its result is called.
func showProgress(name string) (stop func()) {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil {
		return func() {}
	} else if width < 2 {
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
				// A line that wraps could not be erased.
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
