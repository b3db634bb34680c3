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

// A source holds the values of all the secrets of one name.
type source struct {
	values atomic.Pointer[[]string] // newest first
	given  string

	mu    sync.Mutex // held for a whole renewal
	last  time.Time
	pause time.Duration
}

// next returns the source for a value that the user gave. s may be nil.
func (s *source) next(given string) *source {
	var former []string
	if s != nil {
		if s.given == given {
			return s
		}
		former = *s.values.Load()
	}
	next := &source{given: given}
	next.push(given, former)
	return next
}

func (s *source) push(value string, former []string) {
	former = slices.DeleteFunc(slices.Clone(former), func(v string) bool { return v == value })
	s.values.Store(new(append([]string{value}, former[:min(len(former), maxValues-1)]...)))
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
		src := e.binding.set.sources[s.Name]
		if s.Renew != nil && src.renew(ctx, s.Value, s.Renew, func(err error) { ran(s.Name, err) }) {
			changed = true
		}
	}
	return changed
}
