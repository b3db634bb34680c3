package gateway

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// maxEventText bounds each piece of a client's own words in an Event.
const maxEventText = 1024

// EventKind says what happened.
type EventKind uint8

// The kinds of Event.
const (
	Refused     EventKind = iota // a connection, request, push or look-up was refused
	Connected                    // a connection is being relayed
	Inspected                    // an inspected connection made its first request
	Unreachable                  // an allowed host could not be reached
	Distrusted                   // a client broke off the handshake on an inspected host
	Abandoned                    // a client left an inspected host without a request
	ProxyFailed                  // the user's proxy made no connection to an allowed host
	Closed                       // a connection that was Connected or Inspected has ended
	Requested                    // a request was read and passed on, and its response has begun or failed
	Pushed                       // a git push was passed on; the server may still decline it
	Signed                       // the ssh agent was asked for a signature
	Renewed                      // a secret's command was run again; Reason is set if that failed
	Cut                          // a connection or request was ended, because the rules changed
)

// Via names a way out that the user opened, to which no rule applies. It is empty for the network.
type Via string

// The bridges.
const (
	ViaHostPort Via = "host-port"
	ViaForward  Via = "forward"
	ViaSSHAgent Via = "ssh-agent"
)

// An Event is one thing that the gateway did. It never holds a secret's value, a query string or a body.
// Its text may be the client's own, and is not escaped.
type Event struct {
	Kind EventKind
	Via  Via
	Host string
	Port uint16 // 0 for a look-up; for a forward, the host's
	// Reason says what went wrong, and names the rule where one decided. Remedy may be empty.
	Reason, Remedy string

	// Rule is the one that decided, with its action, if any did. Origin is where it was written.
	Rule, Layer, Origin string
	// Allow is set when the rules refused: the words after `paddock net allow` that would lift that.
	Allow []string

	// Sent and Received are the bytes that left the sandbox and entered it. They and Duration are for Closed.
	Sent, Received int64
	Duration       time.Duration

	// Method and Path are set when a request was read. Status is 0 if the server gave none.
	Method, Path string
	Status       int
	// Secrets names those whose values were put in the request, or the one that was Renewed.
	Secrets []string

	// Repository and Refs are set for a push, be it Pushed or Refused. A ref is written in full: refs/heads/main.
	Repository string
	Refs       []string
}

func (e Event) headline() string {
	where := e.Host
	if e.Port != 0 {
		where = destination{name: e.Host, port: e.Port}.String()
	}
	switch {
	case e.Kind == Unreachable || e.Kind == ProxyFailed:
		return "could not reach " + where + ": " + e.Reason
	case e.Kind == Distrusted || e.Kind == Abandoned:
		return "inspects " + where + ", and a client did not go on: " + e.Reason
	case e.Kind == Renewed:
		return "could not renew the secret " + strings.Join(e.Secrets, ", ") + ", which " + where + " refused: " + e.Reason
	case e.Kind == Cut:
		return "cut a connection to " + where + ": " + e.Reason
	case e.Repository != "":
		return "refused a push to " + clip(e.Repository) + ": " + e.Reason
	default:
		return "refused " + where + ": " + e.Reason
	}
}

func eventAt(kind EventKind, d destination) Event {
	return Event{Kind: kind, Host: d.host(), Port: d.port}
}

// by adds the grounds of a decision.
func (e Event) by(v policy.Verdict) Event {
	if v.Outcome != policy.Unmatched {
		e.Rule, e.Layer, e.Origin = v.Rule.Action.String()+" "+v.Rule.String(), v.Layer, v.Rule.Origin
	}
	return e
}

// about adds a request, less its query and any login in its target.
func (e Event) about(r *http.Request) Event {
	e.Method, e.Path = bounded(r.Method), bounded(r.URL.EscapedPath())
	return e
}

func bounded(s string) string { return strings.Clone(s[:min(len(s), maxEventText)]) }

// A meter counts the bytes of one connection, as the sandbox sees them.
type meter struct{ sent, received counter }

func newMeter(total *atomic.Uint64) *meter {
	return &meter{counter{total: total}, counter{total: total}}
}

// A counter adds to the gateway's total too.
type counter struct {
	bytes atomic.Int64
	total *atomic.Uint64
}

func (c *counter) add(n int64) {
	c.bytes.Add(n)
	c.total.Add(uint64(max(n, 0)))
}

// open reports the start of a connection, and returns what reports its end.
func (g *Gateway) open(e Event, m *meter) (end func()) {
	start := time.Now()
	g.report(e)
	return func() {
		e.Kind, e.Sent, e.Received, e.Duration = Closed, m.sent.bytes.Swap(0), m.received.bytes.Swap(0), time.Since(start)
		g.report(e)
	}
}

// A visit reports a connection that carries requests, from the first that names an allowed destination.
// A proxy's client may go on to another one, which counts as a new connection.
type visit struct {
	gateway *Gateway
	client  client

	mu         sync.Mutex
	at         destination
	end        func()
	used, left bool
}

func (v *visit) to(kind EventKind, d destination) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.left || v.end != nil && v.at == d {
		return
	}
	if v.end != nil {
		v.end()
	}
	v.at, v.end, v.used = d, nil, true
	if verdict := v.gateway.verdict(d); verdict.Allowed() {
		closed, untie := v.gateway.open(eventAt(kind, d).by(verdict), v.client.meter), v.gateway.tieClient(v.client.conn, d)
		v.end = func() {
			untie()
			closed()
		}
	}
}

func (v *visit) isAt(d destination) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.at == d
}

// leave reports whether there was any request.
func (v *visit) leave() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.left = true; v.end != nil {
		v.end()
	}
	return v.used
}

type countingWriter struct {
	io.Writer
	count *counter
}

func (w countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.count.add(int64(n))
	return n, err
}
