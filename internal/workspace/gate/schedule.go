package gate

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// retryAfter is how long the gate waits before it retries a path that changed while it was being synced.
const retryAfter = 10 * time.Millisecond

// retryLater is an error that asks for a path to be synced again after a wait.
type retryLater struct{ wait time.Duration }

func (retryLater) Error() string { return "it is still being written" }

// A schedule holds the work that is left to do. Its methods may be called from several goroutines.
type schedule struct {
	mu sync.Mutex
	// ready is the work for the next pass, and postponed holds, by path, the work that a pass could not finish.
	ready     dirtyTree
	postponed map[string]*postponedWork
	// count is len(postponed). That is nearly always zero, which can then be seen without taking mu.
	count atomic.Int64
	// writes holds the time of the sandbox's last write in each directory that is named like a bulk directory.
	writes map[string]time.Time
}

// postponedWork is the work on one path that a pass could not finish.
type postponedWork struct {
	// since is when the work was first postponed, and due is when it is tried again.
	since, due time.Time
	// failure is the error, if the work has failed. Such work is tried again only when a command starts or ends.
	failure error
	// work is nil while a pass is working on it.
	work *dirtyTree
}

// add schedules a path for the next pass.
func (s *schedule) add(path string, what scope) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready.add(path, what)
}

// retry schedules an entry to be synced again after wait.
func (s *schedule) retry(entry *pathEntry, wait time.Duration) { s.postpone(entry, wait, nil) }

// fail records that an entry could not be synced. The next flush tries it again.
func (s *schedule) fail(entry *pathEntry, failure error) { s.postpone(entry, 0, failure) }

func (s *schedule) postpone(entry *pathEntry, wait time.Duration, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.postponed == nil {
		s.postponed = map[string]*postponedWork{}
	}
	item := s.postponed[entry.path]
	if item == nil {
		item = &postponedWork{since: time.Now()}
		s.postponed[entry.path] = item
	}
	if item.work == nil {
		item.work = &dirtyTree{}
	}
	// A path that keeps being postponed is tried less and less often.
	backoff := min(time.Since(item.since)/4, growthInterval)
	item.due = time.Now().Add(max(wait, backoff))
	item.failure = failure
	item.work.scope |= entry.scope | scopeSelf
	if entry.dirty != nil {
		item.work.addTree("", entry.dirty)
	}
	s.count.Store(int64(len(s.postponed)))
}

// done forgets any postponed work on a file that has now been synced.
func (s *schedule) done(path string) {
	if s.count.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.postponed, path)
	s.count.Store(int64(len(s.postponed)))
}

// waited returns how long a path has been postponed. It returns 0 only if the path is not postponed.
func (s *schedule) waited(path string) time.Duration {
	if s.count.Load() == 0 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if item := s.postponed[path]; item != nil {
		return max(time.Since(item.since), 1)
	}
	return 0
}

// A workSelection says which postponed work takeWork returns.
type workSelection int

const (
	dueWork      workSelection = iota // work whose wait is over
	unfailedWork                      // also work that is not due yet
	allWork                           // also work that has failed
)

func (sel workSelection) includes(item *postponedWork, now time.Time) bool {
	if item.failure != nil {
		return sel == allWork
	}
	return sel != dueWork || !item.due.After(now)
}

// takeWork hands the ready work, and the selected postponed work, to a pass. The caller must call endPass afterwards.
func (s *schedule) takeWork(sel workSelection) *dirtyTree {
	s.mu.Lock()
	defer s.mu.Unlock()
	work := s.ready
	s.ready = dirtyTree{}
	now := time.Now()
	for path, item := range s.postponed {
		if sel.includes(item, now) {
			work.addTree(path, item.work)
			item.work = nil
		}
	}
	return &work
}

// endPass forgets the postponed work that the pass has taken and not postponed again.
func (s *schedule) endPass() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path, item := range s.postponed {
		if item.work == nil {
			delete(s.postponed, path)
		}
	}
	s.count.Store(int64(len(s.postponed)))
}

// nextDue returns when work is next due. It returns the zero time if there is no work, or only work that has failed.
func (s *schedule) nextDue() (due time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ready.isEmpty() {
		return time.Now()
	}
	for _, item := range s.postponed {
		if item.failure == nil && (due.IsZero() || item.due.Before(due)) {
			due = item.due
		}
	}
	return due
}

// isEmpty reports whether both sides are in step, as far as the gate knows.
func (s *schedule) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ready.isEmpty() && len(s.postponed) == 0
}

// paths returns the paths whose work is postponed or has failed.
func (s *schedule) paths() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.postponed))
}

// failure returns one of the recorded failures for which match is true, or nil.
func (s *schedule) failure(match func(error) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range s.postponed {
		if item.failure != nil && match(item.failure) {
			return item.failure
		}
	}
	return nil
}

// noteWrite records that the sandbox has just written in dir. It starts afresh when the map grows large, since the
// sandbox chooses the names.
func (s *schedule) noteWrite(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writes == nil || len(s.writes) > maxLoans*16 {
		s.writes = map[string]time.Time{}
	}
	s.writes[dir] = time.Now()
}

func (s *schedule) lastWrite(dir string) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writes[dir]
}
