package supervisor

import (
	"errors"
	"fmt"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// A sandbox is looked at looksPerTimeout times in a timeout, and at least once in maxLookPause.
	looksPerTimeout = 4
	maxLookPause    = 30 * time.Second
	// idleCPUPercent, of one core, is above what an agent at its prompt or a development server burns.
	idleCPUPercent = 5
	// trafficLag is how long the gateway can take to count the next bytes of a connection.
	trafficLag = time.Second
	// maxJobWait is how long a job that only waits counts as work. Some never end, such as an editor or a language server.
	maxJobWait = time.Hour
)

// latest carries a timeout from one sender to one receiver, who gets only the last.
type latest chan time.Duration

func (l latest) set(timeout time.Duration) {
	select {
	case <-l:
	default:
	}
	l <- timeout
}

// A look is what was seen of a sandbox's activity at one time.
type look struct {
	at time.Time
	protocol.Usage
	traffic uint64
	// busy is set for work that shows in no counter.
	busy bool
}

// workSince reports whether any process did something between an earlier look and this one.
func (l look) workSince(earlier look) bool {
	return l.busy || earlier.busy || l.Turnover != earlier.Turnover ||
		l.Running > 0 && earlier.Running > 0 || // on a busy machine, work may get little time
		l.CPU-earlier.CPU > l.at.Sub(earlier.at)/100*idleCPUPercent
}

func (s *server) look(live *sandbox.Live) look {
	usage, answered := s.usage(live)
	traffic, inFlight := live.Traffic()
	s.mu.Lock()
	defer s.mu.Unlock()
	return look{time.Now(), usage, traffic, !answered || inFlight > 0 || usage.Job > 0 && usage.Job < maxJobWait || !s.unattended()}
}

// parkWhenIdle stops the sandbox once nothing has happened for a whole timeout. With zero it waits for another.
func (s *server) parkWhenIdle(live *sandbox.Live, timeouts latest) {
	var timeout time.Duration
	var last look
	var worked time.Time
	ticker := time.NewTicker(maxLookPause)
	defer ticker.Stop()
	for {
		select {
		case <-s.stopped:
			return
		case wanted := <-timeouts:
			if wanted == 0 {
				ticker.Stop()
			} else if wanted != timeout {
				ticker.Reset(min(wanted/looksPerTimeout, maxLookPause))
				last.busy = true
			}
			timeout = wanted
			continue
		case <-ticker.C:
		}
		now := s.look(live)
		if now.traffic != last.traffic {
			worked = now.at.Add(trafficLag)
		} else if now.workSince(last) && now.at.After(worked) {
			worked = now.at
		}
		if last = now; timeout > 0 && now.at.Sub(worked) >= timeout {
			if !s.park(live, timeout, func() bool { return len(timeouts) == 0 && s.mayPark(timeout) }) {
				worked = time.Now()
			}
		}
	}
}

// park takes a snapshot where the wall can, and otherwise ends what runs. It returns false if a snapshot has failed.
func (s *server) park(live *sandbox.Live, timeout time.Duration, due func() bool) bool {
	if live.CanSave() != nil {
		s.stopIf(parked, func() bool {
			if !due() {
				return false
			}
			var notes []string
			for _, se := range s.sessions {
				notes = append(notes, fmt.Sprintf("%s was ended when the sandbox had been idle for %v; --idle-timeout changes that", msg.Escape(se.title), timeout))
			}
			s.leaveNotes(notes)
			return true
		})
		return true
	}
	notDue := errors.New("not due")
	slept, err := s.sleep(func() error { return map[bool]error{false: notDue}[due()] })
	failed := err != nil && !errors.Is(err, notDue) && !errors.Is(err, ErrNotRunning)
	if failed {
		s.leaveNotes([]string{"parking the idle sandbox: " + msg.Escape(err.Error())})
	}
	if slept {
		s.clear(parked)
	}
	return !failed
}

// unattended reports whether all that uses the sandbox is detached sessions. It needs the lock that users enter by.
func (s *server) unattended() bool {
	if s.state != Running || s.users != len(s.sessions) || !s.hooks.mu.TryLock() {
		return false
	}
	defer s.hooks.mu.Unlock()
	for _, se := range s.sessions {
		if se.screen == nil || se.attached() {
			return false
		}
	}
	return true
}

// mayPark has the last word, under that same lock.
func (s *server) mayPark(timeout time.Duration) bool {
	if !s.unattended() || time.Since(s.lastUse) < timeout {
		return false
	}
	for _, se := range s.sessions {
		se.mu.Lock()
		quiet := time.Since(se.active)
		se.mu.Unlock()
		if quiet < timeout {
			return false
		}
	}
	return true
}

// touch puts off the parking for a request that does not count as a user.
func (s *server) touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastUse = time.Now()
}
