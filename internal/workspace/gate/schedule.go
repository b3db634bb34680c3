package gate

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// retryAfter is the wait before a path is looked at again that changed under the gate's hands.
const retryAfter = 10 * time.Millisecond

// notYet says that a path is to be dealt with later.
type notYet struct{ wait time.Duration }

func (notYet) Error() string { return "it is still being written" }

// A schedule holds the work that is left. Its methods may be called from several goroutines.
type schedule struct {
	mu    sync.Mutex
	ready todo
	later map[string]*postponed
	// count is the size of later, which is nearly always empty.
	count atomic.Int64
	// writes has the time of the sandbox's last write in each directory that is named like a dependency or build directory.
	writes map[string]time.Time
}

// A postponed is the work on one path that a pass could not do.
type postponed struct {
	// since is when it was first put off.
	since, due time.Time
	// failure, if set, is why. It is then tried again only when a command starts or ends.
	failure error
	// work is nil while a pass has it.
	work *todo
}

// now adds to the work of the next pass.
func (s *schedule) now(path string, what scope) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready.add(path, what)
}

func (s *schedule) retry(e *entry, wait time.Duration) { s.postpone(e, wait, nil) }

func (s *schedule) fail(e *entry, failure error) { s.postpone(e, 0, failure) }

func (s *schedule) postpone(e *entry, wait time.Duration, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.later == nil {
		s.later = map[string]*postponed{}
	}
	item := s.later[e.path]
	if item == nil {
		item = &postponed{since: time.Now()}
		s.later[e.path] = item
	}
	if item.work == nil {
		item.work = &todo{}
	}
	// What goes on failing is tried less and less often.
	item.due, item.failure = time.Now().Add(max(wait, min(time.Since(item.since)/4, growthInterval))), failure
	item.work.scope |= e.scope | itself
	if e.todo != nil {
		item.work.addTree("", e.todo)
	}
	s.count.Store(int64(len(s.later)))
}

// done says that a file is in step.
func (s *schedule) done(path string) {
	if s.count.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.later, path)
	s.count.Store(int64(len(s.later)))
}

// waited returns for how long a path has been put off, which is 0 if it has not.
func (s *schedule) waited(path string) time.Duration {
	if s.count.Load() == 0 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if item := s.later[path]; item != nil {
		return max(time.Since(item.since), 1)
	}
	return 0
}

// take returns the work that is due. With early it adds what is not due yet, and with failed what has failed.
func (s *schedule) take(early, failed bool) *todo {
	s.mu.Lock()
	defer s.mu.Unlock()
	work := s.ready
	s.ready = todo{}
	now := time.Now()
	for path, item := range s.later {
		if item.failure != nil && failed || item.failure == nil && (early || !item.due.After(now)) {
			work.addTree(path, item.work)
			item.work = nil
		}
	}
	return &work
}

// endPass forgets what the pass has taken and not put off again.
func (s *schedule) endPass() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path, item := range s.later {
		if item.work == nil {
			delete(s.later, path)
		}
	}
	s.count.Store(int64(len(s.later)))
}

// next returns when there is work, or the zero time if there is none but for what has failed.
func (s *schedule) next() (due time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ready.isEmpty() {
		return time.Now()
	}
	for _, item := range s.later {
		if item.failure == nil && (due.IsZero() || item.due.Before(due)) {
			due = item.due
		}
	}
	return due
}

// isEmpty reports whether both sides are in step, as far as the gate has heard.
func (s *schedule) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ready.isEmpty() && len(s.later) == 0
}

// paths lists those whose work is put off or has failed.
func (s *schedule) paths() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.later))
}

// failure returns one of the errors for which match is true, or nil.
func (s *schedule) failure(match func(error) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range s.later {
		if item.failure != nil && match(item.failure) {
			return item.failure
		}
	}
	return nil
}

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
