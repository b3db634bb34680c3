package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/hostproxy/download"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// margin is how long before its end an access token counts as stale.
	margin = 5 * time.Minute
	// retryDelay is the time after a failure in which a Source tries no refresh.
	retryDelay = 10 * time.Second
)

var errLoggedOut = errors.New("it is no longer there")

// A Source supplies the access token of one login to one sandbox's gateway. It is safe for concurrent use.
type Source struct {
	host  host.Host
	login spec.Login
	// sharedDir holds the lock and the ledger that all of the user's supervisors share.
	sharedDir string
	transport func() (http.RoundTripper, error)

	mu      sync.Mutex // held for a whole refresh
	current Credential
	retryAt time.Time
	closed  bool
	// outdated makes the next Token read the store, even if current is good.
	outdated atomic.Bool
}

// Open reads a login, and returns its Source and the access token that is stored now. It refreshes nothing, so that a
// sandbox which makes no request causes no refresh.
func Open(ctx context.Context, h host.Host, sharedDir string, login spec.Login) (*Source, string, error) {
	s := &Source{host: h, login: login, sharedDir: sharedDir}
	s.transport = func() (http.RoundTripper, error) {
		client, err := download.Client(h)
		if err != nil {
			return nil, err
		}
		return client.Transport, nil
	}
	err := s.reread(ctx)
	return s, s.current.access, err
}

// Token returns the access token to send. refused is the token to which a server has just answered 401, or "". Token
// reads the store again if the token that it has is stale or refused, and refreshes the login if the stored one is too.
// Even with an error it returns the best token that it has, which may work for a few more minutes.
func (s *Source) Token(ctx context.Context, refused string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	outdated := s.outdated.Swap(false)
	if s.closed || s.current.isGood(refused) && !outdated {
		return s.current.access, nil
	}
	err := s.reread(ctx)
	if time.Now().Before(s.retryAt) {
		return s.current.access, nil
	}
	if err == nil && !s.current.isGood(refused) && s.current.refresh != "" {
		err = s.refresh(ctx, refused)
	}
	if err != nil {
		s.retryAt = time.Now().Add(retryDelay)
		err = fmt.Errorf("the login in %s was not refreshed: %w", s.login.Store, err)
	}
	return s.current.access, err
}

// Forget makes the next call of Token read the store, in case the user has changed accounts.
func (s *Source) Forget() { s.outdated.Store(true) }

// Close waits for a refresh that is under way, and prevents any more. A process that exited in the middle of one would
// lose the new refresh token, and so log the user out.
func (s *Source) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}

// reread replaces s.current with what the store holds now. After an error, s.current is unchanged.
func (s *Source) reread(ctx context.Context) error {
	all, err := Read(ctx, s.host, s.login.Store)
	if err != nil {
		return err
	}
	c, found := findEntry(all, s.login.Entry)
	if !found {
		return errLoggedOut
	}
	// A key and a token go to different hosts, so one must not take the other's place.
	if s.current.access != "" && c.IsKey != s.current.IsKey {
		return errLoggedOut
	}
	s.current = c
	return nil
}

func findEntry(all []Credential, entry string) (Credential, bool) {
	i := slices.IndexFunc(all, func(c Credential) bool { return c.Entry == entry })
	if i < 0 {
		return Credential{}, false
	}
	return all[i], true
}

func (c Credential) isStale() bool { return !c.expires.IsZero() && time.Until(c.expires) < margin }

func (c Credential) isGood(refused string) bool { return !c.isStale() && c.access != refused }
