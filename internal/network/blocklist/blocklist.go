// Package blocklist downloads lists of host names to deny. It caches each list as a compiled hash table, so that
// starting a sandbox only has to map a file into memory.
//
// Start with [New]. A starting sandbox calls [Cache.Load], and the user's commands call [Cache.Status] and
// [Cache.Refresh]. The accepted text formats are in parse.go, and the cached format is in table.go.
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

	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// After a failed download, starting sandboxes do not retry for backoffFactor times as long as the attempt took. A
	// dead server therefore costs little time, and a brief fault is retried soon.
	backoffFactor = 200
	minBackoff    = time.Minute // or the list's refresh interval, if that is shorter
	maxBackoff    = time.Hour
	lockPoll      = 20 * time.Millisecond
)

// A Cache holds the lists of one user. Any number of processes may use it at once.
type Cache struct {
	host host.Host
	dir  string
}

// New returns the Cache that is stored under cacheDir. Downloads use the proxy and CA settings of h.
func New(h host.Host, cacheDir string) Cache {
	return Cache{h, filepath.Join(cacheDir, "blocklists")}
}

// Status describes the saved copy of a list.
type Status struct {
	// URL is the list's address with its credentials removed.
	URL string `json:"url"`
	// Names counts the distinct names that the list denies. Skipped counts the lines that could not be parsed.
	Names   int `json:"names"`
	Skipped int `json:"skipped"`
	// Fetched is when the server last sent or confirmed the list. It is zero if there is no usable copy.
	Fetched time.Time `json:"fetched,omitzero"`
	ETag    string    `json:"etag,omitempty"`
	// Error says why the last download failed, if it did. Error and ETag are not escaped for a terminal.
	Error string `json:"error,omitempty"`
}

// RedactURL returns a list's address without the parts that may hold credentials: the user, the password and the query.
func RedactURL(address string) string {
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

// Status describes the saved copy of a list. It does not use the network.
func (c Cache) Status(s policy.Source) Status {
	status := Status{URL: RedactURL(s.URL), Error: c.lastFailure(s).Error}
	if t, err := openTable(c.path(s, ".list")); err == nil {
		status.Names, status.Skipped, status.Fetched, status.ETag = t.Names, t.Skipped, t.fetched, t.ETag
	} else if !errors.Is(err, fs.ErrNotExist) {
		status.Error = err.Error()
	}
	return status
}

// Refresh asks the server for a list, however recent the saved copy is. After an error the old copy is kept, and the
// returned Status describes that copy.
func (c Cache) Refresh(ctx context.Context, s policy.Source) (Status, error) {
	err := c.withLock(ctx, s, waitForLock, func(old *table) error { return c.update(ctx, s, old, longTimeouts) })
	return c.Status(s), fetchError(s, err)
}

// Load returns a list, and first downloads it if the saved copy is missing, damaged or stale. If a stale copy cannot be
// refreshed, Load still returns it, together with an escaped notice for the user.
func (c Cache) Load(ctx context.Context, source policy.Source) (l policy.List, notice string, err error) {
	cached, _ := openTable(c.path(source, ".list"))
	if c.needsFetch(source, cached) {
		whenBusy := waitForLock
		if cached != nil {
			// There is a copy to fall back on, so do not wait for another process's download.
			whenBusy = skipIfLocked
		}
		err = c.withLock(ctx, source, whenBusy, func(old *table) error {
			switch {
			case !c.needsFetch(source, old):
				return nil
			case old == nil:
				return c.update(ctx, source, nil, longTimeouts)
			default:
				return c.update(ctx, source, old, shortTimeouts)
			}
		})
		if fresh, openErr := openTable(c.path(source, ".list")); openErr == nil {
			cached = fresh
		} else if err == nil {
			err = openErr
		}
	} else if isStale(source, cached) {
		err = errors.New(c.lastFailure(source).Error)
	}
	canceled := err != nil && ctx.Err() != nil
	if cached == nil || canceled {
		return nil, "", fetchError(source, err)
	}
	if err != nil {
		notice = msg.Escape(fmt.Sprintf("the list %s could not be refreshed (%v); using the copy of %s",
			RedactURL(source.URL), err, cached.fetched.Format("2006-01-02 15:04")))
	}
	return list{cached, RedactURL(source.URL), source.Origin}, notice, nil
}

// fetchError adds the list's address and a hint to err. It returns nil if err is nil.
func fetchError(source policy.Source, err error) error {
	if err == nil {
		return nil
	}
	next := msg.Hint(err)
	if next == "" {
		next = "check the address and the network, or take the list out of " + msg.Escape(source.Origin)
	}
	return msg.WithHint(fmt.Errorf("fetching the list %s: %s", RedactURL(source.URL), msg.Escape(err.Error())), next)
}

// isStale reports whether a copy is older than the refresh interval. A copy dated in the future is stale too, because
// otherwise a clock that was once wrong would block updates until that date.
func isStale(s policy.Source, t *table) bool { return time.Since(t.fetched).Abs() >= s.Refresh }

// needsFetch reports whether the list should be downloaded now: there is no copy, or the copy is stale and
// the backoff after the last failure has passed.
func (c Cache) needsFetch(s policy.Source, t *table) bool {
	if t == nil {
		return true
	}
	if !isStale(s, t) {
		return false
	}
	backoff := time.Until(c.lastFailure(s).Retry)
	return backoff <= 0 || backoff > maxBackoff
}

func (c Cache) path(s policy.Source, suffix string) string {
	sum := sha256.Sum256([]byte(s.URL))
	return filepath.Join(c.dir, hex.EncodeToString(sum[:16])+suffix)
}

// A busyAction says what withLock does when another process holds the lock.
type busyAction int

const (
	waitForLock  busyAction = iota
	skipIfLocked            // return nil without calling the function
)

// withLock locks a list against other processes, and calls use with the saved copy, or with nil if there is none.
func (c Cache) withLock(ctx context.Context, source policy.Source, whenBusy busyAction, use func(*table) error) error {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(c.path(source, ".lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer showProgress(RedactURL(source.URL))()
	ctx, cancel := context.WithTimeout(ctx, 2*longTimeouts.total)
	defer cancel()
	for {
		switch err := safefs.LockFile(lock, safefs.Exclusive|safefs.NoWait); {
		case err == nil:
			old, _ := openTable(c.path(source, ".list"))
			return use(old)
		case !errors.Is(err, safefs.ErrLocked):
			return err
		case whenBusy == skipIfLocked:
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for another paddock that is fetching it: %w", ctx.Err())
		case <-time.After(lockPoll):
		}
	}
}

// A failureRecord is stored after a failed download. The next successful download removes it.
type failureRecord struct {
	Error string    `json:"error"`
	Retry time.Time `json:"retry"`
}

// lastFailure returns the stored record of the last failed download, or the zero value if there is none.
func (c Cache) lastFailure(s policy.Source) (f failureRecord) {
	if data, err := os.ReadFile(c.path(s, ".failed")); err != nil || json.Unmarshal(data, &f) != nil {
		return failureRecord{}
	}
	return f
}

// update downloads and saves a list, or records the failure. The caller must hold the lock.
func (c Cache) update(ctx context.Context, source policy.Source, old *table, timeouts fetchTimeouts) error {
	start := time.Now()
	file, err := fetch(ctx, c.host, source.URL, old, timeouts)
	if err == nil && file == nil {
		// The server confirmed the saved copy, so only its time changes.
		now := time.Now()
		err = os.Chtimes(c.path(source, ".list"), now, now)
	} else if err == nil {
		err = replaceFile(c.path(source, ".list"), file)
	}
	if err == nil {
		return os.RemoveAll(c.path(source, ".failed"))
	}
	if ctx.Err() != nil {
		return err // The user canceled, which is no reason to back off from the server.
	}
	backoff := min(max(backoffFactor*time.Since(start), min(source.Refresh, minBackoff)), maxBackoff)
	if record, jsonErr := json.Marshal(failureRecord{err.Error(), time.Now().Add(backoff)}); jsonErr == nil {
		_ = replaceFile(c.path(source, ".failed"), record) // Without the record, the next start only retries sooner.
	}
	return err
}

// replaceFile writes a file atomically. The caller must hold the lock, because the temporary name is fixed so that the
// next call overwrites whatever a crash left behind.
func replaceFile(path string, data []byte) error {
	file, err := os.OpenFile(path+".new", os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	closeErr := file.Close()
	if err == nil {
		err = closeErr
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return os.Rename(file.Name(), path)
}
