package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/hostproxy"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/network/sniff"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// A client that is turned away gets this long to show that it would understand an explanation.
	// On ports other than the web's it may be waiting for the server to speak.
	webPatience   = 10 * time.Second
	otherPatience = time.Second
	// maxClip bounds a client's own words in a message.
	maxClip = 80
)

// A failure is why a connection or request goes no further.
type failure struct{ Event }

func (f *failure) Error() string { return f.headline() }

func refusal(d destination, reason, remedy string) *failure {
	return &failure{Event: Event{Kind: Refused, Host: d.host(), Port: d.port, Reason: reason, Remedy: remedy}}
}

// ruledOut is a refusal by the rules. What they judged is d itself, or an address of d.
func ruledOut(d destination, v policy.Verdict, judged destination) *failure {
	f := refusal(d, v.String(), "")
	if judged.name != d.name {
		f.Reason = "it resolves to " + judged.host() + ": " + f.Reason
	}
	f.Event = f.by(v)
	f.Allow = []string{allowing(v, judged)}
	return f
}

// allowing returns the rule that would allow d.
func allowing(v policy.Verdict, d destination) string {
	if d.port == 0 || v.Outcome == policy.Unmatched && (d.port == httpPort || d.port == httpsPort) {
		return d.host()
	}
	return d.String()
}

// advised tells the user how to lift a refusal by the rules.
func (g *Gateway) advised(e Event) Event {
	if e.Allow == nil {
		return e
	}
	rule := msg.Quote(strings.Join(e.Allow, " "))
	command := "paddock net allow "
	if name := g.now().sandbox; name != "" {
		command += "-s " + msg.Quote(name) + " "
	}
	if strings.HasPrefix(e.Allow[0], "-") {
		command += "-- " // the client chose this name, and it must not pass for a flag
	}
	if e.Remedy = command + rule; !g.lasting {
		e.Remedy += ", and start again (for one run: --allow)"
	}
	// No saved rule outranks a flag.
	if strings.HasPrefix(e.Origin, "--deny") {
		e.Remedy = "start again without that --deny"
	}
	return e
}

// unreachable names the kind of error and never quotes it: it may hold what the server sent, and so a secret.
func unreachable(d destination, err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	f := &failure{Event: Event{Kind: Unreachable, Host: d.host(), Port: d.port, Reason: "the connection failed"}}
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	cert, isCert := errors.AsType[*tls.CertificateVerificationError](err)
	errno, isErrno := errors.AsType[syscall.Errno](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	status, isStatus := errors.AsType[hostproxy.StatusError](err)
	switch {
	case isStatus:
		f.Reason = status.Error()
	case isLookup && lookup.IsNotFound:
		f.Reason = "there is no such host"
	case isLookup:
		f.Reason = "the name could not be looked up"
	case isCert: // from before any request was sent
		f.Reason = "its certificate is not trusted: " + clip(cert.Err.Error())
	case notTLS:
		f.Reason = "it does not speak TLS"
	case isErrno:
		f.Reason = errno.Error()
	case errors.Is(err, context.DeadlineExceeded):
		f.Reason = "it did not answer in time"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		f.Reason = "it closed the connection"
	}
	if via, ok := errors.AsType[proxyError](err); ok {
		f.Kind, f.Reason = ProxyFailed, "the proxy in "+via.variable+" made no connection: "+f.Reason
		f.Remedy = "check " + via.variable + " outside the sandbox, or add " + d.host() + " to NO_PROXY there"
	}
	return f
}

// clip makes untrusted text fit for a message.
func clip(s string) string {
	if len(s) > maxClip {
		s = s[:maxClip] + "..."
	}
	return msg.Escape(s)
}

// explanation is for the client, which is often an agent that can pass it on.
func (f *failure) explanation() string {
	s := "paddock " + f.headline() + ".\n"
	if f.Remedy != "" {
		s += "To get through: " + f.Remedy + "\n"
	}
	if f.Allow != nil || f.Repository != "" && f.Remedy != "" {
		s += "Only the user can do that, from outside the sandbox.\n"
	}
	return s
}

func (f *failure) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	status, body := http.StatusForbidden, f.explanation()
	if f.Kind == Unreachable || f.Kind == ProxyFailed {
		status = http.StatusBadGateway
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

// turnAway ends a connection of which nothing was passed on.
func (g *Gateway) turnAway(c client, f *failure) {
	g.report(f.Event)
	g.explain(c, c.sniff(patienceOn(c.dest.port)), f)
}

func patienceOn(port uint16) time.Duration {
	if port == httpPort || port == httpsPort {
		return webPatience
	}
	return otherPatience
}

// fail ends a request of which no response was passed on.
func (g *Gateway) fail(w http.ResponseWriter, r *http.Request, f *failure) {
	g.report(f.about(r))
	g.answer(w, r, f)
}

func (g *Gateway) answer(w http.ResponseWriter, r *http.Request, f *failure) {
	(&failure{g.advised(f.Event)}).ServeHTTP(w, r)
}

// explain answers one HTTP request with f, and resets a client that speaks anything else.
func (g *Gateway) explain(c client, protocol sniff.Protocol, f *failure) {
	defer time.AfterFunc(sniff.HeadTimeout, func() { reset(c.conn) }).Stop()
	web := newWebConn(c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		g.answer(w, r, f)
	}))
	switch protocol {
	case sniff.HTTP:
		g.web().serve(web, web)
		return
	case sniff.TLS:
		hello, err := c.stream.Hello()
		if err != nil || !wantsHTTP(hello, c.dest.port) {
			break
		}
		cert, err := g.certificate(c.dest, hello)
		if err != nil {
			break
		}
		if t, err := g.handshake(web, cert, "http/1.1", "h2"); err == nil {
			g.web().serve(t, web)
			return
		}
	case sniff.HTTP2, sniff.Other:
	}
	reset(c.conn)
}

func wantsHTTP(hello sniff.Hello, port uint16) bool {
	const otherHTTPSPort = 8443
	if len(hello.Protocols) == 0 {
		return port == httpsPort || port == otherHTTPSPort
	}
	return slices.Contains(hello.Protocols, "http/1.1") || slices.Contains(hello.Protocols, "h2")
}
