package gateway

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestWideWindowSlotsAreReleased(t *testing.T) {
	for _, http2 := range []bool{true, false} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		var narrowed bool
		wide := server.Client().Transport.(*http.Transport)
		w := windowedTransport{wide, wide.Clone(), make(semaphore, 1)}
		w.narrow.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			narrowed = true
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		ctx, end := context.WithCancel(t.Context())
		for range 2 {
			r, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
			resp, err := w.RoundTrip(r)
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
		}
		if narrowed != http2 {
			t.Errorf("with HTTP/2 %v, the second request had a narrow window: %v", http2, narrowed)
		}
		end()
		w.wideSlots <- struct{}{} // waits for it to come back
		w.narrow.CloseIdleConnections()
	}
}
