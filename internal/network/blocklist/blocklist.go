// Package blocklist fetches lists of names to deny, and keeps them compiled, so that a start only maps a file.
//
// Start with New. Load is for a sandbox; Status and Refresh are for the user.
package blocklist

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// After a failure, starts leave a list alone for restFactor times as long as the attempt took,
	// so that a dead server costs little and a brief fault is soon over.
	restFactor = 200
	minRest    = time.Minute // or the list's refresh, if that is shorter
	maxRest    = time.Hour
	lockPoll   = 20 * time.Millisecond
)

// A Cache holds the lists of one user. Any number of processes may use it at once.
type Cache struct {
	host host.Host
	dir  string
}

// New returns the cache in paddock's cache directory. It fetches with the proxy and CA settings of h.
func New(h host.Host, cacheDir string) Cache {
	return Cache{h, filepath.Join(cacheDir, "blocklists")}
}

// Status describes the saved copy of a list.
type Status struct {
	// URL is as Shown returns it.
	URL string `json:"url"`
	// Names counts the different names that it denies, and Skipped the lines that could not be used.
	Names   int `json:"names"`
	Skipped int `json:"skipped"`
	// Fetched is when the server last sent or confirmed it. It is zero if there is no usable copy.
	Fetched time.Time `json:"fetched,omitzero"`
	ETag    string    `json:"etag,omitempty"`
	// Error says why the last attempt failed, if it did. Like ETag, it is not escaped.
	Error string `json:"error,omitempty"`
}

// Shown returns a list's address without the parts that hold credentials: the user, the password and the query.
func Shown(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "(not a URL)"
	}
	shown := (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
	if u.RawQuery != "" {
		shown += "?..."
	}
	return shown
}

// Status looks at the saved copy, and fetches nothing.
func (c Cache) Status(s policy.Source) Status {
	status := Status{URL: Shown(s.URL), Error: c.lastFailure(s).Error}
	if t, err := open(c.path(s, ".list")); err == nil {
		status.Names, status.Skipped, status.Fetched, status.ETag = t.Names, t.Skipped, t.fetched, t.ETag
	} else if !errors.Is(err, fs.ErrNotExist) {
		status.Error = err.Error()
	}
	return status
}

// Refresh asks the server now, whatever the copy's age. After an error the old copy stays, and the status is its.
func (c Cache) Refresh(ctx context.Context, s policy.Source) (Status, error) {
	err := c.locked(ctx, s, true, func(old *table) error { return c.update(ctx, s, old, patient) })
	return c.Status(s), failed(s, err)
}

// Load returns a list as it is saved now, after fetching it if it is missing, damaged or stale.
// A stale list that cannot be fetched is still returned, with an escaped notice for the user.
func (c Cache) Load(ctx context.Context, s policy.Source) (l policy.List, notice string, err error) {
	t, _ := open(c.path(s, ".list"))
	if c.due(s, t) {
		// With a copy at hand, there is no need to wait for another start that is fetching.
		err = c.locked(ctx, s, t == nil, func(old *table) error {
			if !c.due(s, old) {
				return nil
			} else if old == nil {
				return c.update(ctx, s, nil, patient)
			}
			return c.update(ctx, s, old, brief)
		})
		if fresh, openErr := open(c.path(s, ".list")); openErr == nil {
			t = fresh
		} else if err == nil {
			err = openErr
		}
	} else if stale(s, t) {
		err = errors.New(c.lastFailure(s).Error)
	}
	if t == nil || err != nil && ctx.Err() != nil {
		return nil, "", failed(s, err)
	} else if err != nil {
		notice = msg.Escape(fmt.Sprintf("the list %s could not be refreshed (%v); using the copy of %s",
			Shown(s.URL), err, t.fetched.Format("2006-01-02 15:04")))
	}
	return list{t, Shown(s.URL), s.Origin}, notice, nil
}

func failed(s policy.Source, err error) error {
	if err == nil {
		return nil
	}
	next := msg.Hint(err)
	if next == "" {
		next = "check the address and the network, or take the list out of " + msg.Escape(s.Origin)
	}
	return msg.WithHint(fmt.Errorf("fetching the list %s: %s", Shown(s.URL), msg.Escape(err.Error())), next)
}

// stale also holds for a copy from the future, which would otherwise stay for as long as the clock was wrong.
func stale(s policy.Source, t *table) bool { return time.Since(t.fetched).Abs() >= s.Refresh }

func (c Cache) due(s policy.Source, t *table) bool {
	if t == nil || !stale(s, t) {
		return t == nil
	}
	rest := time.Until(c.lastFailure(s).Retry)
	return rest <= 0 || rest > maxRest
}

func (c Cache) path(s policy.Source, suffix string) string {
	sum := sha256.Sum256([]byte(s.URL))
	return filepath.Join(c.dir, hex.EncodeToString(sum[:16])+suffix)
}

// locked calls f with the saved copy, or nil, while no other process can change it.
// If one is at it and wait is false, it does nothing.
func (c Cache) locked(ctx context.Context, s policy.Source, wait bool, f func(*table) error) error {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(c.path(s, ".lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer showProgress(Shown(s.URL))()
	ctx, cancel := context.WithTimeout(ctx, 2*patient.total)
	defer cancel()
	for {
		switch err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			old, _ := open(c.path(s, ".list"))
			return f(old)
		case !errors.Is(err, unix.EWOULDBLOCK):
			return os.NewSyscallError("flock", err)
		case !wait:
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for another paddock that is fetching it: %w", ctx.Err())
		case <-time.After(lockPoll):
		}
	}
}

// A failure is the record of an attempt that failed. The next one that works removes it.
type failure struct {
	Error string    `json:"error"`
	Retry time.Time `json:"retry"`
}

func (c Cache) lastFailure(s policy.Source) (f failure) {
	if data, err := os.ReadFile(c.path(s, ".failed")); err != nil || json.Unmarshal(data, &f) != nil {
		return failure{}
	}
	return f
}

// update fetches and saves a list. Its caller holds the lock.
func (c Cache) update(ctx context.Context, s policy.Source, old *table, limit patience) error {
	start := time.Now()
	file, err := fetch(ctx, c.host, s.URL, old, limit)
	if now := time.Now(); err == nil && file == nil {
		err = os.Chtimes(c.path(s, ".list"), now, now)
	} else if err == nil {
		err = replace(c.path(s, ".list"), file)
	}
	if err == nil {
		return os.RemoveAll(c.path(s, ".failed"))
	} else if ctx.Err() != nil {
		return err // the user gave up, not the server
	}
	rest := min(max(restFactor*time.Since(start), min(s.Refresh, minRest)), maxRest)
	if record, jsonErr := json.Marshal(failure{err.Error(), time.Now().Add(rest)}); jsonErr == nil {
		_ = replace(c.path(s, ".failed"), record) // without it, the next start merely tries again
	}
	return err
}

// replace needs the lock, as its temporary name is fixed: what a crash leaves there is written over.
func replace(path string, data []byte) error {
	f, err := os.OpenFile(path+".new", os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return err
	}
	return os.Rename(f.Name(), path)
}
