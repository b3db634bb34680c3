package secret

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Code inside can provoke a refusal at will. The pause between two renewals of a secret starts at
	// minPause, and doubles for as long as they bring nothing new.
	minPause = 10 * time.Second
	maxPause = 5 * time.Minute
	// maxValues counts the current value of a secret and the former ones that are still swapped back.
	maxValues = 16
)

// A source holds the values that a secret has had.
type source struct {
	values atomic.Pointer[[]string] // newest first

	mu    sync.Mutex // held for a whole renewal
	last  time.Time
	pause time.Duration
}

// sourceFor returns the source of one among others that was given the same value, or else a new one.
func sourceFor(s Secret, others []Secret) *source {
	var former []string
	for _, other := range others {
		if other.Name == s.Name && other.Value == s.Value {
			return other.source
		} else if other.Name == s.Name {
			former = append(former, *other.source.values.Load()...)
		}
	}
	src := new(source)
	src.push(s.Value, former)
	return src
}

func (s *source) push(value string, former []string) {
	values := []string{value}
	for _, v := range former {
		if len(values) < maxValues && !slices.Contains(values, v) {
			values = append(values, v)
		}
	}
	s.values.Store(&values)
}

// renew reports whether there is now a value other than the refused one. It calls ran if it fetched.
func (s *source) renew(ctx context.Context, refused string, fetch func(context.Context) (string, error), ran func(error)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := *s.values.Load()
	if values[0] != refused || time.Since(s.last) < s.pause {
		return values[0] != refused
	}
	value, err := fetch(ctx)
	if err == nil {
		err = checkValue(value)
	}
	s.last, s.pause = time.Now(), min(max(2*s.pause, minPause), maxPause)
	ran(err)
	if err != nil || value == refused {
		return false
	}
	s.push(value, values)
	s.pause = minPause
	return true
}

// Renewable reports whether the request carries a value that can be fetched again.
func (e *Echo) Renewable() bool {
	return slices.ContainsFunc(e.used, func(s Secret) bool { return s.Renew != nil })
}

// Renew is for when the server has refused the request's values. It fetches each again, unless that was
// done a moment ago, tells ran of each fetch, and reports whether any value is now a different one.
func (e *Echo) Renew(ctx context.Context, ran func(name string, err error)) (changed bool) {
	for _, s := range e.used {
		if s.Renew != nil && s.source.renew(ctx, s.Value, s.Renew, func(err error) { ran(s.Name, err) }) {
			changed = true
		}
	}
	return changed
}
