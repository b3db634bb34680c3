package why

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	targetForms = "write a host as example.com:443, a URL as https://example.com/v1, or a path as ./name"
	httpPort    = 80
	httpsPort   = 443
	sshPort     = 22
	gitPort     = 9418
)

// A destination is a name or an address, a port, and for a URL the request.
type destination struct {
	name           string
	addr           netip.Addr
	port           uint16
	scheme         string
	method, target string
}

// parseDestination repeats nothing of s in an error, since a URL may hold a password.
func parseDestination(s, method string) (d destination, err error) {
	fail := func(err error) (destination, error) { //nolint:unparam // it is returned as it is
		return destination{}, msg.WithHint(fmt.Errorf("that is no host, URL or path: %w", err), targetForms)
	}
	if a, err := netip.ParseAddr(s); err == nil && a.Is6() {
		s = "[" + a.WithZone("").String() + "]"
	}
	isURL := strings.Contains(s, "/") || method != ""
	if !strings.Contains(s, "://") {
		s = "https://" + s
	}
	u, err := url.Parse(s)
	if err != nil {
		return fail(errors.New("it has a bad port, escape or character"))
	}
	usual := map[string]string{"http": "80", "ws": "80", "https": "443", "wss": "443", "ssh": "22", "git": "9418"}[u.Scheme]
	port, err := strconv.ParseUint(cmp.Or(u.Port(), usual), 10, 16)
	if err != nil || port == 0 {
		return fail(errors.New("it needs a port from 1 to 65535"))
	}
	d.port = uint16(port)
	if d.addr, err = netip.ParseAddr(u.Hostname()); err != nil {
		if d.name, err = policy.ParseTypedName(u.Hostname()); err != nil {
			return fail(err)
		}
	}
	switch web := usual == "80" || usual == "443"; {
	case method != "" && (!web || !httpguts.ValidHeaderFieldName(method)):
		return destination{}, msg.WithHint(errors.New("--method takes a method, for an HTTP URL"), "write --method POST https://example.com/v1")
	case web && isURL:
		d.scheme, d.method, d.target = u.Scheme, strings.ToUpper(cmp.Or(method, "GET")), cmp.Or(u.RawPath, u.EscapedPath(), "/")
	}
	return d, nil
}

func (d destination) kind() string {
	if d.method != "" {
		return "url"
	}
	return "host"
}

func (d destination) hostPort() string {
	host := d.name
	if d.addr.IsValid() {
		host = d.addr.String()
	}
	return net.JoinHostPort(host, strconv.Itoa(int(d.port)))
}

func (d destination) String() string {
	if d.method == "" {
		return d.hostPort()
	}
	return d.method + " " + d.scheme + "://" + d.hostPort() + d.target
}

// rule returns a rule for d: for its request alone if that is wanted and can be written, else for its host.
func (d destination) rule(request bool) string {
	host := d.hostPort()
	if d.name != "" && (d.port == httpPort || d.port == httpsPort) {
		host = d.name
	}
	if request && d.method != "" && !strings.Contains(d.target, "*") {
		if r, err := policy.ParseRule(policy.Allow, host+strings.TrimSuffix(d.target, "/")+" "+d.method); err == nil {
			return r.String()
		}
	}
	return host
}
