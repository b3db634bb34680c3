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
	// The activity of a sandbox is sampled samplesPerTimeout times per idle timeout, and at least every
	// maxSampleInterval.
	samplesPerTimeout = 4
	maxSampleInterval = 30 * time.Second
	// idleCPUPercent is the share of one core up to which a sandbox counts as idle. An agent at its prompt or a
	// development server uses less.
	idleCPUPercent = 5
	// trafficLag is how long the gateway can take to count the next bytes of a connection.
	trafficLag = time.Second
	// maxJobWait is how long a background job that only waits still counts as work. There must be a limit, because some
	// jobs never end, such as an editor or a language server.
	maxJobWait = time.Hour
)

// A timeoutMailbox passes the idle timeout from one sender to one receiver. It has room for one value, and a new value
// replaces an unread one.
type timeoutMailbox chan time.Duration

func (m timeoutMailbox) set(timeout time.Duration) {
	select {
	case <-m:
	default:
	}
	m <- timeout
}

// An activitySample holds a sandbox's activity counters at one moment.
type activitySample struct {
	at time.Time
	protocol.Usage
	traffic uint64
	// busy is set if there is work that none of the counters shows.
	busy bool
}

// workSince reports whether any process did something between an earlier sample and this one.
func (sample activitySample) workSince(earlier activitySample) bool {
	processesChanged := sample.Turnover != earlier.Turnover
	// On a loaded machine, a process that is working may get little CPU time.
	stayedRunnable := sample.Running > 0 && earlier.Running > 0
	usedCPU := sample.CPU-earlier.CPU > sample.at.Sub(earlier.at)/100*idleCPUPercent
	return sample.busy || earlier.busy || processesChanged || stayedRunnable || usedCPU
}

func (s *server) sampleActivity(live *sandbox.Live) activitySample {
	usage, answered := s.usage(live)
	traffic, inFlight := live.Traffic()
	s.mu.Lock()
	defer s.mu.Unlock()
	hasRecentJob := usage.Job > 0 && usage.Job < maxJobWait
	return activitySample{
		at: time.Now(), Usage: usage, traffic: traffic,
		busy: !answered || inFlight > 0 || hasRecentJob || !s.unattended(),
	}
}

// stopWhenIdle stops the sandbox once nothing has happened for a whole idle timeout. It reads the timeout from
// timeouts, and does nothing while the timeout is zero.
func (s *server) stopWhenIdle(live *sandbox.Live, timeouts timeoutMailbox) {
	var timeout time.Duration
	var last activitySample
	var worked time.Time
	ticker := time.NewTicker(maxSampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stopped:
			return
		case wanted := <-timeouts:
			if wanted == 0 {
				ticker.Stop()
			} else if wanted != timeout {
				ticker.Reset(min(wanted/samplesPerTimeout, maxSampleInterval))
				last.busy = true
			}
			timeout = wanted
			continue
		case <-ticker.C:
		}
		now := s.sampleActivity(live)
		if now.traffic != last.traffic {
			worked = now.at.Add(trafficLag)
		} else if now.workSince(last) && now.at.After(worked) {
			worked = now.at
		}
		last = now
		if timeout <= 0 || now.at.Sub(worked) < timeout {
			continue
		}
		// An unread timeout means that a user has just joined, or that the settings have changed.
		stillIdle := func() bool { return len(timeouts) == 0 && s.idleFor(timeout) }
		if ok := s.stopIdle(live, timeout, stillIdle); !ok {
			// The snapshot has failed, so wait a whole timeout before the next attempt.
			worked = time.Now()
		}
	}
}

// stopIdle stops an idle sandbox, provided that stillIdle, which is called with mu held, returns true. It takes a
// snapshot if the wall can, and otherwise ends the sessions. It returns false only if the snapshot has failed.
func (s *server) stopIdle(live *sandbox.Live, timeout time.Duration, stillIdle func() bool) bool {
	if live.CanSave() != nil {
		s.stopIf(idleStop, func() bool {
			if !stillIdle() {
				return false
			}
			var notes []string
			for _, se := range s.sessions {
				notes = append(notes, fmt.Sprintf("%s was ended when the sandbox had been idle for %v; --idle-timeout changes that", msg.Escape(se.title), timeout))
			}
			s.saveNotes(notes)
			return true
		})
		return true
	}
	errNotIdle := errors.New("not idle")
	saved, err := s.saveSnapshot(func() error {
		if !stillIdle() {
			return errNotIdle
		}
		return nil
	})
	failed := err != nil && !errors.Is(err, errNotIdle) && !errors.Is(err, ErrNotRunning)
	if failed {
		s.saveNotes([]string{"parking the idle sandbox: " + msg.Escape(err.Error())})
	}
	if saved {
		s.shutDown(idleStop)
	}
	return !failed
}

// unattended reports whether the sandbox's only users are detached sessions, and no hook is running. The caller must
// hold mu.
func (s *server) unattended() bool {
	if s.state != Running || s.users != len(s.sessions) {
		return false
	}
	if locked := s.hooks.mu.TryLock(); !locked {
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

// idleFor reports whether the sandbox is unattended, and has had neither a user nor any output for timeout. It is the
// final check before an idle stop. The caller must hold mu, so that no user can join meanwhile.
func (s *server) idleFor(timeout time.Duration) bool {
	if !s.unattended() || time.Since(s.lastUse) < timeout {
		return false
	}
	for _, se := range s.sessions {
		se.mu.Lock()
		quiet := time.Since(se.lastOutput)
		se.mu.Unlock()
		if quiet < timeout {
			return false
		}
	}
	return true
}

// touch restarts the idle timeout, for a request that does not count as a user.
func (s *server) touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastUse = time.Now()
}
