package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// maxRounds is how often a sync goes over the trees while they change under it, and roundPause the time between.
	maxRounds, roundPause = 5, 50 * time.Millisecond
	// retryAfter is the time until the next try at what a sync beside the commands has left.
	retryAfter = time.Second
	// Silence is how long the sandbox may keep a sync waiting.
	Silence = 5 * time.Minute
)

var errUnread = errors.New("it cannot be read, or is too large")

// Way says what a sync does.
type Way uint8

// The ways.
const (
	// Send leaves the sandbox's changes for later.
	Send Way = 1 << iota
	Bring
	// Meanwhile is added while commands run. A file that is being written then waits, and what is left is not told.
	Meanwhile
	// Anew is added to a Send into copies that hold no work. Whatever they have, they become what the host has.
	Anew
	// Remember is added to the last sync of copies that another sandbox will use, whose start is then quicker.
	Remember
	Both = Send | Bring
)

// A session is one sync.
type session struct {
	*Replica
	*wire
	way    Way
	room   int64
	report Report
	// restaged is set once an index has changed.
	restaged bool
	// listed counts the bytes of the listing that is being read.
	listed int
}

// Sync deals with what has changed on either side. stream leads to a [Server], and is closed. A sync that is cut short
// can be done again.
func (r *Replica) Sync(ctx context.Context, stream io.ReadWriteCloser, way Way) (Report, error) {
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	spare, err := safefs.OpenDir(r.dir)
	if err != nil {
		return Report{}, err
	}
	defer spare.Close()
	for _, t := range r.trees {
		t.open, t.unsettled, t.told = false, false, map[string]telling{}
		if t.Dir != "" {
			t.near.spare = spare
		}
	}
	s := &session{Replica: r, wire: newWire(impatient{stream}, impatient{stream}), way: way, room: maxBrought}
	err = s.run(ctx)
	for _, t := range r.trees {
		if t.open {
			t.near.root.Close()
		}
		if way&Meanwhile != 0 {
			t.forgetStuck()
		}
		// The two ends may now differ on what the sandbox has been told, and has told.
		t.farListed = t.farListed && err == nil
		s.report.add(t)
	}
	// No event tells that a lock has gone, or that the link works again.
	if way&Meanwhile != 0 && (err != nil || s.isUnsettled()) {
		time.AfterFunc(retryAfter, r.listener.signal)
	}
	if err != nil {
		err = errors.New(msg.Escape(err.Error()))
	}
	return s.report, err
}

func (s *session) run(ctx context.Context) error {
	s.protocol = s.count(math.MaxUint8)
	if s.err != nil {
		return s.err
	} else if s.protocol != protocol && (s.protocol != 1 || s.way != Bring) {
		return errors.New("the sandbox was started by an incompatible build of paddock")
	}
	if err := s.openTrees(); err != nil {
		return err
	}
	for round := range maxRounds {
		if !s.isUnsettled() {
			break
		}
		time.Sleep(time.Duration(max(round-1, 0)) * roundPause)
		if err := s.round(ctx, round == maxRounds-1); err != nil {
			return err
		}
		// An index that has changed may name files that are ignored.
		for _, t := range s.trees {
			t.unsettled = s.restaged && s.widen(t) || t.unsettled
		}
		s.restaged = false
	}
	if s.way&Remember != 0 {
		s.putCount(opRemember)
		_, _ = s.flush(), s.outcome() // without it the next start is only slower
	}
	return nil
}

func (s *session) isUnsettled() bool {
	return slices.ContainsFunc(s.trees, func(t *tree) bool { return t.unsettled })
}

func (s *session) openTrees() error {
	for _, t := range s.trees {
		if err := t.load(s.dir); err != nil {
			return err
		}
		err := t.openRoot()
		switch {
		case err == nil:
			t.unsettled = t.Writable || s.way&Send != 0
		case t.Writable || len(t.base.pairs) == 0 && s.way&Send != 0:
			return err
		case s.way&Send != 0 && s.way&Meanwhile == 0: // it must not hold back the work in the others
			s.report.Notes = append(s.report.Notes, t.tell("", telling{what: unsent, why: err}))
		}
	}
	return nil
}

// round goes once over the trees that need it. Those that are read-only are listed last and sent first,
// since the objects that a ref names may lie in one.
func (s *session) round(ctx context.Context, last bool) error {
	var writable, readOnly []*tree
	for _, t := range s.trees {
		if t.unsettled && t.Writable {
			writable = append(writable, t)
		} else if t.open && !t.Writable && s.way&Send != 0 {
			readOnly = append(readOnly, t)
		}
	}
	for _, t := range slices.Concat(writable, readOnly) {
		first := t.near.scanned == nil
		changed, err := s.list(ctx, t)
		mayWiden := first || t.mayWiden(changed)
		s.restaged = s.restaged || t.Git && mayWiden
		if err == nil && mayWiden && s.widen(t) {
			_, err = s.list(ctx, t)
		}
		if err != nil {
			t.forgetSettled()
			return fmt.Errorf("%s: %w", t.Source, err)
		}
	}
	for _, t := range slices.Concat(readOnly, writable) {
		err := s.settle(t, last)
		t.forgetSettled()
		if err := errors.Join(err, t.base.save()); err != nil {
			return fmt.Errorf("%s: %w", t.Source, err)
		}
	}
	return nil
}

// settle carries the changes of a tree that has just been listed.
func (s *session) settle(t *tree, last bool) error {
	t.unsettled = false
	t.forgetStuck()
	m := &merge{
		scope: t.near.scope, base: t.base, near: t.near.seen, far: t.far, guarded: t.guarded, suffix: t.suffix,
		anew: s.way&Anew != 0 || !t.Writable,
	}
	m.decide(t.pending)
	if s.way&Bring == 0 || !t.Writable {
		m.bring, m.findings = nil, nil
	}
	if s.way&Send == 0 {
		m.send = nil
	} else {
		t.tellUnread()
	}
	if !last {
		t.awaitRules(m)
	}
	for path, what := range m.findings {
		t.told[path] = telling{what: what, suffix: t.suffixes[path]}
	}
	s.bring(t, m.inOrder(m.bring, false))
	err := s.send(t, m.inOrder(m.send, !t.Writable))
	// The sandbox starts to watch its new directories in the next round, which is better done before its first command.
	t.unsettled = t.unsettled || s.way&Anew != 0 && t.Writable && len(m.send) > 0 && len(t.told) == 0
	return cmp.Or(s.err, err)
}

func (s *session) bring(t *tree, changes []change) {
	if len(changes) == 0 {
		return
	}
	wanted := slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return !c.hasContent() })
	s.request(opFetch, t)
	s.putCount(len(wanted))
	for _, c := range wanted {
		s.putText(c.path)
	}
	_ = s.flush()
	lacking := t.lacksObjects()
	for _, c := range changes {
		r := t.near.role(c.path)
		if s.err != nil || lacking && r.locked() {
			// The refs come last. None may name an object that is not there.
			s.skip(c, &s.room)
			continue
		}
		now, err := s.take(writer{side: t.near, lax: true}, c, &s.room)
		t.pending[c.path] = true
		switch near := t.near.seen.at(c.path); {
		case err != nil:
			t.told[c.path] = telling{what: stuck, why: err}
			t.unsettled, lacking = t.unsettled || errors.Is(err, errMoved), lacking || r == object
		case c.aside != "" && near.kind.opaque():
			t.base.set(c.path, near, now)
		case c.aside != "":
			// The host's version now counts as the only change, so the next round sends it, and the second name too.
			t.base.set(c.path, now, now)
			t.unsettled = true
		default:
			t.base.set(c.path, now, now)
			s.report.Brought += t.counts(c)
			s.report.Changes++
			s.restaged = s.restaged || r == index
		}
	}
}

func (s *session) send(t *tree, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	s.request(opStore, t)
	s.putFlag(!t.Writable)
	s.putCount(len(changes))
	for _, c := range changes {
		s.putText(c.path)
		s.putVersion(c.to)
		if c.hasContent() {
			s.putContent(t.near, c.path, c.to.kind)
		}
	}
	_ = s.flush()
	for _, c := range changes {
		t.pending[c.path] = true
		switch err := s.outcome(); {
		case s.err != nil:
			return s.err
		case err == nil:
			t.base.set(c.path, c.to, c.to.standIn())
			t.setFar(c.path, c.to.standIn())
			s.report.Sent += t.counts(c)
			s.report.Changes++
		case errors.Is(err, errMoved):
			t.unsettled = true
		default:
			t.told[c.path] = telling{what: unsent, why: err}
			s.report.Unsent++
		}
	}
	return nil
}

// impatient closes a stream that does not move.
type impatient struct{ io.ReadWriteCloser }

func (i impatient) Read(b []byte) (int, error) {
	defer time.AfterFunc(Silence, func() { i.Close() }).Stop()
	return i.ReadWriteCloser.Read(b)
}

func (i impatient) Write(b []byte) (int, error) {
	defer time.AfterFunc(Silence, func() { i.Close() }).Stop()
	return i.ReadWriteCloser.Write(b)
}
