package audit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// batchPause is how long an event waits for others to be written with.
const batchPause = 10 * time.Millisecond

// A Log takes the events of one run. It is safe for concurrent use.
type Log struct {
	chain  chain
	run    string
	warn   func(error)
	opened func() error

	// mu is never held during I/O.
	mu         sync.Mutex
	queue      []Event
	limiter    limiter
	cleaner    cleaner
	batch, sum *time.Timer // each nil unless it is running

	// writing keeps the batches in order, and guards the rest.
	writing sync.Mutex
	// lost counts the events that could not be written, and untold those of them that the log does not yet own up to.
	lost, untold int64
	err          error
}

// Open writes the first event of a run to the log of the sandbox that is kept in dir, beside the rest of the start.
// Nothing may run before Opened has passed. warn is told of the first later write that fails.
func Open(dir string, first Event, warn func(error)) *Log {
	l := &Log{chain: chainIn(dir), run: fmt.Sprintf("%08x", rand.Uint32()), warn: warn}
	first.Run = l.run
	l.opened = sync.OnceValue(func() error { return Append(dir, first) })
	go l.opened() //nolint:errcheck // Opened returns it
	return l
}

// Opened waits for the first event to be written.
func (l *Log) Opened() error { return l.opened() }

// Hide keeps a value out of all that is written from now on.
func (l *Log) Hide(value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleaner = l.cleaner.with(value)
}

// Add queues an event, and never waits for the disk.
func (l *Log) Add(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Time = time.Now(); !l.limiter.admit(e) {
		if l.sum == nil {
			l.sum = time.AfterFunc(sumPeriod, func() { l.write(true) })
		}
		return
	}
	if l.queue = append(l.queue, e); l.batch == nil {
		l.batch = time.AfterFunc(batchPause, l.Flush)
	}
}

// Flush writes the queue now.
func (l *Log) Flush() { l.write(false) }

// Close writes all that is left and then the run's last event. Its error counts the events that were lost.
func (l *Log) Close(last Event) error {
	l.mu.Lock()
	last.Time = time.Now()
	l.queue = append(append(l.queue, l.takeSums()...), last)
	l.mu.Unlock()
	l.Flush()

	l.writing.Lock()
	defer l.writing.Unlock()
	if l.lost > 0 {
		return fmt.Errorf("the audit log lacks %d of this run's events: %w", l.lost, l.err)
	}
	return l.opened()
}

func (l *Log) takeSums() []Event {
	stop(&l.sum)
	return l.limiter.takeSums(time.Now())
}

func stop(timer **time.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}

func (l *Log) write(withSums bool) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	events, cleaner := l.queue, l.cleaner
	if withSums {
		events = append(events, l.takeSums()...)
	}
	l.queue = nil
	stop(&l.batch)
	l.mu.Unlock()
	if len(events) == 0 || l.opened() != nil {
		return
	}

	if l.untold > 0 {
		events = slices.Insert(events, 0, Event{Time: events[0].Time, Kind: Lost, Count: l.untold, Reason: l.err.Error()})
	}
	for i, e := range events {
		e.Run = l.run
		events[i] = cleaner.event(e)
	}
	written, err := l.chain.append(events)
	if written > 0 {
		l.untold = 0
	}
	for _, e := range events[written:] {
		if e.Kind != Lost {
			l.lost, l.untold = l.lost+max(1, e.Count), l.untold+max(1, e.Count)
		}
	}
	if err != nil {
		if l.err == nil {
			l.warn(err)
		}
		l.err = err
	}
}
