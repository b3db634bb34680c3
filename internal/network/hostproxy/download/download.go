// Package download provides the HTTP client that paddock uses for its own downloads. See [Client].
package download

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/network/ca"
	"github.com/paddock-sandbox/paddock/internal/network/hostproxy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	maxRedirects = 10
	maxHeaders   = 64 << 10
)

// Client returns an HTTP client that uses the host's proxies and trusts the host's CAs. It never follows a redirect
// from HTTPS to plain HTTP.
func Client(h host.Host) (*http.Client, error) {
	proxies, err := hostproxy.FromEnv(h.Getenv)
	if err != nil {
		return nil, err
	}
	roots, err := ca.Roots(h)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		TLSClientConfig:        &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: maxHeaders,
		Proxy: func(r *http.Request) (*url.URL, error) {
			port, err := strconv.ParseUint(r.URL.Port(), 10, 16)
			if err != nil {
				port = map[string]uint64{"http": 80, "https": 443}[r.URL.Scheme]
			}
			if via := proxies.For(r.URL.Hostname(), uint16(port)); via != nil {
				return via.URL, nil
			}
			return nil, nil
		},
	}
	return &http.Client{Transport: transport, CheckRedirect: checkRedirect}, nil
}

func checkRedirect(next *http.Request, earlier []*http.Request) error {
	next.Header.Del("Referer") // It would reveal the query to another server.
	if len(earlier) > maxRedirects {
		return errors.New("it is redirected too often")
	}
	if earlier[len(earlier)-1].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("it is redirected from HTTPS to plain HTTP")
	}
	return nil
}
