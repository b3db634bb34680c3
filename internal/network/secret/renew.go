package secret

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Code in the sandbox can provoke a 401 whenever it likes, so renewals are rate limited. The delay between two
	// renewals of a secret starts at minRenewDelay, and doubles each time that a renewal brings no new value.
	minRenewDelay = 10 * time.Second
	maxRenewDelay = 5 * time.Minute
	// maxValues limits how many values of a secret are remembered: the current one, and former ones that are still
	// replaced in responses.
	maxValues = 16
)

// A valueHistory holds the current and former values of a secret.
type valueHistory struct {
	values atomic.Pointer[[]string] // newest first

	mu    sync.Mutex // held for a whole renewal
	last  time.Time
	delay time.Duration
}

// historyFor returns the history of a secret in others with the same name and value as secret. If there is none, it
// returns a new history that includes the former values of that name.
func historyFor(secret Secret, others []Secret) *valueHistory {
	var former []string
	for _, other := range others {
		if other.Name == secret.Name && other.Value == secret.Value {
			return other.history
		}
		if other.Name == secret.Name {
			former = append(former, *other.history.values.Load()...)
		}
	}
	src := new(valueHistory)
	src.push(secret.Value, former)
	return src
}

// push makes value the current value, and keeps as many of the former values as fit.
func (s *valueHistory) push(value string, former []string) {
	values := []string{value}
	for _, v := range former {
		if len(values) < maxValues && !slices.Contains(values, v) {
			values = append(values, v)
		}
	}
	s.values.Store(&values)
}

// renew fetches a new value, unless the refused value has been replaced already or the last fetch was too recent. It
// reports whether the current value now differs from the refused one. It calls onFetch after a fetch.
func (s *valueHistory) renew(ctx context.Context, refused string, fetch func(context.Context) (string, error), onFetch func(error)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := *s.values.Load()
	if values[0] != refused || time.Since(s.last) < s.delay {
		return values[0] != refused
	}
	value, err := fetch(ctx)
	if err == nil {
		err = checkValue(value)
	}
	s.last = time.Now()
	s.delay = min(max(2*s.delay, minRenewDelay), maxRenewDelay)
	onFetch(err)
	if err != nil || value == refused {
		return false
	}
	s.push(value, values)
	s.delay = minRenewDelay
	return true
}

// Renewable reports whether the request carries a value that can be fetched again.
func (e *Echo) Renewable() bool {
	return slices.ContainsFunc(e.used, func(s Secret) bool { return s.Renew != nil || s.Lookup != nil })
}

// Renew is called after the server has rejected the request's secrets. It fetches each of them again, subject to a rate
// limit, and calls onFetch after each fetch. It reports whether any value has changed.
func (e *Echo) Renew(ctx context.Context, onFetch func(name string, err error)) (changed bool) {
	for _, s := range e.used {
		if s.Lookup != nil && s.lookUp(ctx, s.Value, onFetch) {
			changed = true
		}
		if s.Renew != nil && s.history.renew(ctx, s.Value, s.Renew, func(err error) { onFetch(s.Name, err) }) {
			changed = true
		}
	}
	return changed
}
