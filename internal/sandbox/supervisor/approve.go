package supervisor

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
)

const (
	// HoldTime is how long a connection waits for a decision.
	HoldTime = 30 * time.Second
	// arrivalTime is how long an open watch has to find a sandbox that has just started.
	arrivalTime = 3 * time.Second
	// maxQuestions bounds what one sandbox can have waiting. Any more is refused.
	maxQuestions = 16
)

// An Answer is what became of a Question, as the log spells it.
type Answer string

// The answers. The last two are nobody's.
const (
	Once      Answer = "once"
	UntilStop Answer = "until-stop"
	Always    Answer = "always"
	NotNow    Answer = "not-now"
	Never     Answer = "never"
	timedOut  Answer = "timeout"
	abandoned Answer = "abandoned"
)

// Saved reports whether the answer is kept as a rule.
func (a Answer) Saved() bool { return a == Always || a == Never }

// Allows reports whether the answer lets the held connections through.
func (a Answer) Allows() bool { return a == Once || a == UntilStop || a == Always }

// A Question stands for the connections to one host and port that are being held.
type Question struct {
	// ID is random, so that an answer fits no question of a later supervisor.
	ID uint64
	// Host is an address, or a name in lower-case ASCII.
	Host     string
	Port     uint16
	Deadline time.Time
	// Waiting counts the connections.
	Waiting int
}

// Target returns the host and port, which is also the rule for just those.
func (q Question) Target() string { return net.JoinHostPort(q.Host, strconv.Itoa(int(q.Port))) }

var errSettled = errors.New("it was answered elsewhere, or its time ran out")

type pending struct {
	Question
	// claimed says that an answer is being carried out. No other counts.
	claimed bool
	// allowed is set before done is closed.
	allowed bool
	done    chan struct{}
}

// approvals holds connections while somebody is watching.
type approvals struct {
	// expected reports whether a watch is open that may not have connected yet.
	expected func() bool
	record   func(audit.Event)

	mu       sync.Mutex
	waiting  []*pending // oldest first
	watchers map[chan struct{}]bool
	// granted has the targets that are allowed until the sandbox stops. They are no rules, so that every deny wins.
	granted map[string]bool
}

func newApprovals(expected func() bool, record func(audit.Event)) *approvals {
	return &approvals{expected: expected, record: record, watchers: map[chan struct{}]bool{}, granted: map[string]bool{}}
}

// ask decides on a connection that no rule covers. The sandbox chooses host and port.
func (a *approvals) ask(ctx context.Context, host string, port uint16) bool {
	name, err := policy.ParseName(host)
	if address, notAddress := netip.ParseAddr(host); notAddress == nil && address.Zone() == "" {
		name, err = address.Unmap().String(), nil
	}
	if err != nil || port == 0 {
		return false
	}
	p, allowed := a.join(Question{Host: name, Port: port})
	if p == nil {
		return allowed
	}
	select {
	case <-p.done:
		return p.allowed
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.Waiting--; p.Waiting == 0 && !p.claimed && a.remove(p) {
		close(p.done)
	}
	a.changed()
	return false
}

// join returns the question to wait for, or with none the verdict.
func (a *approvals) join(q Question) (p *pending, allowed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.waiting, func(p *pending) bool { return p.Host == q.Host && p.Port == q.Port })
	switch {
	case a.granted[q.Target()]:
		return nil, true
	case i >= 0:
		p = a.waiting[i]
	case len(a.waiting) == maxQuestions, len(a.watchers) == 0 && !a.expected():
		return nil, false
	default:
		q.ID, q.Deadline = rand.Uint64(), time.Now().Add(HoldTime)
		p = &pending{Question: q, done: make(chan struct{})}
		a.waiting = append(a.waiting, p)
		go a.expire(p)
	}
	p.Waiting++
	a.changed()
	return p, false
}

func (a *approvals) expire(p *pending) {
	arrival, deadline := time.After(arrivalTime), time.After(HoldTime)
	for {
		select {
		case <-p.done:
			return
		case <-arrival:
			a.abandon()
		case <-deadline:
			a.settle(p, timedOut)
		}
	}
}

// abandon refuses the open questions if nobody is watching.
func (a *approvals) abandon() {
	a.mu.Lock()
	lost := slices.DeleteFunc(slices.Clone(a.waiting), func(p *pending) bool { return len(a.watchers) > 0 || p.claimed })
	a.mu.Unlock()
	for _, p := range lost {
		a.settle(p, abandoned)
	}
}

// remove reports whether p was still waiting. It needs the lock.
func (a *approvals) remove(p *pending) bool {
	before := len(a.waiting)
	a.waiting = slices.DeleteFunc(a.waiting, func(other *pending) bool { return other == p })
	return len(a.waiting) < before
}

// changed wakes the watchers, and waits for none. It needs the lock.
func (a *approvals) changed() {
	for wake := range a.watchers {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// settle logs an answer and then releases the connections. It reports whether that answer was the first.
func (a *approvals) settle(p *pending, answer Answer) bool {
	a.mu.Lock()
	first := a.remove(p)
	if first && answer == UntilStop {
		a.granted[p.Target()] = true
	}
	a.changed()
	a.mu.Unlock()
	if first {
		a.record(audit.Event{Kind: audit.Approval, Action: string(answer), Host: p.Host, Port: p.Port})
		p.allowed = answer.Allows()
		close(p.done)
	}
	return first
}

// answer decides a question. An answer that is saved counts only once save has succeeded.
func (a *approvals) answer(id uint64, answer Answer, save func() error) error {
	a.mu.Lock()
	i := slices.IndexFunc(a.waiting, func(p *pending) bool { return p.ID == id && !p.claimed })
	if i < 0 {
		a.mu.Unlock()
		return errSettled
	}
	p := a.waiting[i]
	p.claimed = true
	a.changed()
	a.mu.Unlock()
	if answer.Saved() {
		if err := save(); err != nil {
			a.settle(p, abandoned)
			return err
		}
	}
	if !a.settle(p, answer) && !answer.Saved() {
		return errSettled
	}
	return nil
}

// watch counts a watcher until it leaves. There is a value in wake at first, and after each change.
func (a *approvals) watch() (wake chan struct{}, leave func()) {
	wake = make(chan struct{}, 1)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.watchers[wake] = true
	a.changed()
	return wake, func() {
		a.mu.Lock()
		delete(a.watchers, wake)
		a.mu.Unlock()
		a.abandon()
	}
}

// questions returns those that are open to an answer.
func (a *approvals) questions() (open []Question) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.waiting {
		if !p.claimed {
			open = append(open, p.Question)
		}
	}
	return open
}
