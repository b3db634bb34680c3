package gateway

import (
	"context"
	"net/http"
)

// An HTTP/2 server may send a whole window of a response that the sandbox does not read, and that stays in memory.
// A wide window is what makes a distant server quick, so some requests have one, but not thousands.
const (
	wideWindow   = 4<<20 - 1
	narrowWindow = 128 << 10
	maxWide      = 32
)

// A windowed transport gives a request a wide window if one is free. The width belongs to a connection, hence two pools.
type windowed struct {
	wide, narrow *http.Transport
	taken        slots
}

func (u *upstream) windowed(dial dialer) windowed {
	w := windowed{u.transport(dial), u.transport(dial), u.wide}
	w.wide.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: wideWindow}
	w.narrow.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: narrowWindow}
	return w
}

// RoundTrip needs a request whose context ends with the exchange.
func (w windowed) RoundTrip(r *http.Request) (*http.Response, error) {
	if !w.taken.take() {
		return w.narrow.RoundTrip(r)
	}
	stop := context.AfterFunc(r.Context(), w.taken.give)
	resp, err := w.wide.RoundTrip(r)
	if (err != nil || resp.ProtoMajor == 1) && stop() {
		w.taken.give()
	}
	return resp, err
}
