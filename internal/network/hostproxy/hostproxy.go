// Package hostproxy supports hosts that reach the network through a proxy, as is common in companies. [FromEnv] reads
// the proxy variables, [Proxies.For] picks the proxy for a destination, and [Proxy.Tunnel] connects through it.
//
// No error from this package contains any part of a setting, because the settings may hold passwords.
package hostproxy

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Proxy is a proxy server, together with the name of the environment variable that configures it.
type Proxy struct {
	Variable string
	// URL has the scheme http, https or socks5, and always has a port.
	URL *url.URL
}

// SpeaksHTTP reports whether the proxy accepts HTTP requests with absolute URLs.
func (p *Proxy) SpeaksHTTP() bool { return p.URL.Scheme != "socks5" }

// Proxies selects the proxy for each destination. The zero value has no proxies.
type Proxies struct {
	http, https, all *Proxy
	// applies returns a nil URL for loopback addresses, and for the hosts that NO_PROXY lists.
	applies func(*url.URL) (*url.URL, error)
}

// FromEnv reads HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY. As in curl, the lower-case spelling takes precedence.
func FromEnv(getenv func(string) string) (Proxies, error) {
	var proxies Proxies
	for _, variable := range []struct {
		name  string
		proxy **Proxy
	}{{"http_proxy", &proxies.http}, {"https_proxy", &proxies.https}, {"all_proxy", &proxies.all}} {
		name := variable.name
		if getenv(name) == "" {
			name = strings.ToUpper(name)
		}
		value := strings.TrimSpace(getenv(name))
		if value == "" {
			continue
		}
		u, ok := parseProxyURL(value)
		if !ok {
			return Proxies{}, msg.WithHint(errors.New(name+" is not the URL of an http, https or socks5 proxy"),
				"write it as http://[USER:PASSWORD@]HOST:PORT, with the password percent-encoded, or unset it")
		}
		*variable.proxy = &Proxy{Variable: name, URL: u}
	}
	exempt := strings.Join(strings.Fields(cmp.Or(getenv("no_proxy"), getenv("NO_PROXY"))), ",")
	proxies.applies = (&httpproxy.Config{HTTPProxy: "any", NoProxy: exempt}).ProxyFunc()
	return proxies, nil
}

// parseProxyURL parses the value of a proxy variable, and fills in the default scheme and port.
func parseProxyURL(value string) (*url.URL, bool) {
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	parsed, err := url.Parse(value)
	// Anything after the host is a sign of a password that was not percent-encoded.
	if err != nil || parsed.Hostname() == "" || strings.Trim(parsed.Path, "/")+parsed.RawQuery+parsed.Fragment != "" {
		return nil, false
	}
	var port string
	switch parsed.Scheme {
	case "http":
		port = "80"
	case "https":
		port = "443"
	case "socks5", "socks5h", "socks":
		parsed.Scheme, port = "socks5", "1080"
	default:
		return nil, false
	}
	port = cmp.Or(parsed.Port(), port)
	_, err = strconv.ParseUint(port, 10, 16)
	return &url.URL{Scheme: parsed.Scheme, User: parsed.User, Host: net.JoinHostPort(parsed.Hostname(), port)}, err == nil
}

// For returns the proxy for a host and port, or nil if the connection should be direct.
func (p Proxies) For(host string, port uint16) *Proxy {
	var proxy *Proxy
	switch port {
	case 80:
		proxy = cmp.Or(p.http, p.all)
	case 443:
		proxy = cmp.Or(p.https, p.all)
	default:
		proxy = cmp.Or(p.all, p.https, p.http)
	}
	if proxy == nil {
		return nil
	}
	if via, err := p.applies(&url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(int(port)))}); via == nil && err == nil {
		return nil
	}
	return proxy
}
