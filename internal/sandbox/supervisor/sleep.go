package supervisor

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/terminal/replay"
)

const maxScreen = 16 << 20

// Snapshot saves the sandbox with all that runs in it, and returns when its supervisor has gone.
func (c Client) Snapshot() error { return c.do(request{Op: opSnapshot}, nil) }

func (s *server) snapshot() (final message, err error) {
	slept, err := s.sleep(func() error {
		for _, se := range s.sessions {
			if se.screen == nil {
				return msg.WithHint(fmt.Errorf("%s is running in %s, and its caller waits for it", msg.Escape(se.title), s.box.ID),
					"let it end first, or start it in the background")
			}
		}
		if len(s.leases) > 0 {
			return msg.WithHint(fmt.Errorf("a program is using the sandbox %s", s.box.ID), "end that program or MCP server first")
		} else if s.users != len(s.sessions) || s.state == Starting {
			return msg.WithHint(fmt.Errorf("something is starting in the sandbox %s", s.box.ID), "try again in a moment")
		}
		return nil
	})
	if slept {
		final.Notes, final.Last = s.clear(cause{attended: true}), true
	}
	return final, err
}

// sleep takes a snapshot, unless check, which is called under the lock that users enter by, objects.
// If it returns true the state is Stopping, and the caller must clear up. Whoever comes meanwhile waits, and then wakes it.
func (s *server) sleep(check func() error) (slept bool, err error) {
	s.change.Lock()
	defer s.change.Unlock()
	live, err := s.running()
	if err != nil {
		return false, err
	} else if err := live.CanSave(); err != nil {
		return false, err
	}
	s.mu.Lock()
	err = check()
	s.mu.Unlock()
	if err != nil {
		return false, err
	}
	if err := s.setPaused(live, false); err != nil {
		return false, err
	}
	saved := store.Asleep{Profile: s.profile, Flags: s.flags}
	if saved.Protocol, err = live.Save(s.ctx); err != nil {
		return false, err
	}

	s.mu.Lock()
	stopping, sessions := s.state == Stopping, slices.Clone(s.sessions)
	s.state = Stopping
	s.mu.Unlock()
	if stopping { // by down, or by the end of its last session
		return false, errors.Join(notRunning(s.box.ID), os.RemoveAll(s.box.Snapshot()))
	}
	for _, se := range sessions {
		saved.Sessions = append(saved.Sessions, s.keep(se))
	}
	s.asleep = true
	return true, s.update(func(r *store.Record) { r.Wanted.Asleep = &saved })
}

func (s *server) screenFile(id int) string {
	return filepath.Join(s.box.Snapshot(), "screen-"+strconv.Itoa(id))
}

func (s *server) keep(se *session) store.Session {
	se.showing.Lock()
	defer se.showing.Unlock()
	_ = safefs.WriteCache(s.screenFile(se.id), se.screen.Redraw()) // without it, the program is asked to draw itself
	kept := se.kept
	kept.ID, kept.Title, kept.Since, kept.Rows, kept.Cols = se.id, se.title, se.started, se.size.Rows, se.size.Cols
	if kept.Timeout > 0 {
		kept.Timeout = max(kept.Timeout-time.Since(se.launched), 1)
	}
	return kept
}

// toKeep returns the part of a session that a snapshot needs from its start.
func toKeep(o sandbox.Options) store.Session {
	kept := store.Session{Key: 1 + rand.IntN(math.MaxInt32), Timeout: o.Spec.Timeout, Secrets: secretNames(o.Spec)}
	if o.Agent != nil {
		kept.Agent = o.Agent.Name
	}
	return kept
}

func secretNames(s *spec.Spec) (names []string) {
	for _, secret := range s.Secrets {
		names = append(names, secret.Name)
	}
	return names
}

// carryOn takes up the sessions of a snapshot, for the user who has started the sandbox. It needs the change lock.
func (s *server) carryOn(saved *store.Asleep, use Use) error {
	if s.live.Woken() {
		s.hooks.up = nil
		for _, kept := range saved.Sessions {
			if err := s.rejoin(kept, use); err != nil {
				s.announce(msg.Escape(fmt.Sprintf("%s is not running any more: %v", kept.Title, err)))
			}
		}
	}
	return errors.Join(s.update(func(r *store.Record) { r.Wanted.Asleep = nil }), os.RemoveAll(s.box.Snapshot()))
}

func (s *server) rejoin(kept store.Session, use Use) error {
	// No secret's value is saved, so an agent's come from this user, along with its hosts.
	o, err := s.fit(Use{Host: use.Host, Here: use.Here, Dir: use.Dir, Agent: kept.Agent, Shell: kept.Agent == ""}, false)
	if err != nil {
		s.announce(msg.Escape(fmt.Sprintf("warning: %s goes on without its hosts and keys: %v", kept.Title, err)))
	}
	for _, name := range kept.Secrets {
		if err == nil && !slices.Contains(secretNames(o.Spec), name) {
			s.announce(msg.Escape(fmt.Sprintf("warning: %s had the secret %s, which is not set here", kept.Title, name)) +
				"\n  set it, and run paddock snapshot and paddock resume")
		}
	}
	size := protocol.Size{Rows: kept.Rows, Cols: kept.Cols}
	se := &session{id: kept.ID, title: kept.Title, started: kept.Since, kept: kept, launched: time.Now(), screen: replay.New(size), size: size}
	drawn, _ := safefs.ReadFile(os.OpenFile, s.screenFile(kept.ID), maxScreen)
	se.screen.Write(drawn)
	if se.process, err = s.live.Rejoin(s.ctx, kept.Key, kept.Timeout, o.Agent); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users, s.lastSession, s.sessions = s.users+1, max(s.lastSession, se.id), append(s.sessions, se)
	s.serving.Go(func() { s.follow(se) })
	return nil
}
