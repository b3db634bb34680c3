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
	// maxRounds bounds the rounds of one sync while the trees keep changing, and roundPause spaces the later ones out.
	maxRounds  = 5
	roundPause = 50 * time.Millisecond
	// retryAfter is how long after a background sync its unfinished work is tried again.
	retryAfter = time.Second
	// IdleTimeout is how long a sync waits for the sandbox before it times out.
	IdleTimeout = 5 * time.Minute
)

var errUnread = errors.New("it cannot be read, or is too large")

// A Mode is a set of flags that says in which directions a sync goes, and on what occasion.
type Mode uint8

// These are the flags of a [Mode].
const (
	// Send carries the host's changes to the sandbox.
	Send Mode = 1 << iota
	// Bring carries the sandbox's changes to the host.
	Bring
	// Background marks a background sync while commands run. Files that are being written wait, and changes that could not
	// be fetched are not reported.
	Background
	// Reset is added to Send if the sandbox's copies hold no work. They are then made equal to the host's, whatever they hold.
	Reset
	// SaveListings is added to the last sync of copies that another sandbox will use, which makes that sandbox start faster.
	SaveListings
	Both = Send | Bring
)

// A session holds the state of one call of Sync.
type session struct {
	*Replica
	*wire
	mode      Mode
	bytesLeft int64
	report    Report
	// indexChanged is set once an index has changed.
	indexChanged bool
	// listedBytes counts the bytes of the listing that is being read.
	listedBytes int
}

// Sync carries the changes on either side to the other. stream must lead to a [Server], and is closed. A sync that was
// interrupted can safely be repeated.
func (r *Replica) Sync(ctx context.Context, stream io.ReadWriteCloser, mode Mode) (Report, error) {
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	tempDir, err := safefs.OpenDir(r.dir)
	if err != nil {
		return Report{}, err
	}
	defer tempDir.Close()
	for _, t := range r.trees {
		t.isOpen, t.needsRound, t.notices = false, false, map[string]notice{}
		if t.Dir != "" {
			t.host.tempDir = tempDir
		}
	}
	s := &session{Replica: r, wire: newWire(idleTimeoutStream{stream}, idleTimeoutStream{stream}), mode: mode, bytesLeft: maxFetched}
	err = s.run(ctx)
	for _, t := range r.trees {
		if t.isOpen {
			t.host.root.Close()
		}
		if mode&Background != 0 {
			t.forgetFetchFailures()
		}
		// After an error, the two ends may disagree about the sandbox's listing.
		t.sandboxListed = t.sandboxListed && err == nil
		s.report.add(t)
	}
	// No event reports that a lock has gone or that the connection works again, so a timer triggers the retry.
	if mode&Background != 0 && (err != nil || s.anyNeedsRound()) {
		time.AfterFunc(retryAfter, r.watcher.signal)
	}
	if err != nil {
		err = errors.New(msg.Escape(err.Error()))
	}
	return s.report, err
}

// run checks the sandbox's protocol version, and runs rounds until no tree needs another.
func (s *session) run(ctx context.Context) error {
	s.protocol = s.readCount(math.MaxUint8)
	if s.err != nil {
		return s.err
	}
	fetchesFromOldPod := s.protocol == 1 && s.mode == Bring
	if s.protocol != protocol && !fetchesFromOldPod {
		return errors.New("the sandbox was started by an incompatible build of paddock")
	}
	if err := s.openTrees(); err != nil {
		return err
	}
	for round := range maxRounds {
		if !s.anyNeedsRound() {
			break
		}
		time.Sleep(time.Duration(max(round-1, 0)) * roundPause)
		if err := s.round(ctx, round == maxRounds-1); err != nil {
			return err
		}
		// An index that has changed may name files that are ignored.
		for _, t := range s.trees {
			if s.indexChanged && s.addTrackedPaths(t) {
				t.needsRound = true
			}
		}
		s.indexChanged = false
	}
	if s.mode&SaveListings != 0 {
		s.putCount(opRemember)
		_, _ = s.flush(), s.readOutcome() // A failure only makes the next start slower.
	}
	return nil
}

func (s *session) anyNeedsRound() bool {
	return slices.ContainsFunc(s.trees, func(t *treeState) bool { return t.needsRound })
}

// openTrees loads each tree's base and opens the host's side. A read-only tree that has gone is skipped.
func (s *session) openTrees() error {
	for _, t := range s.trees {
		if err := t.load(s.dir); err != nil {
			return err
		}
		err := t.openRoot()
		switch {
		case err == nil:
			t.needsRound = t.Writable || s.mode&Send != 0
		case t.Writable || len(t.base.pairs) == 0 && s.mode&Send != 0:
			return err
		case s.mode&Send != 0 && s.mode&Background == 0: // This tree must not hold back the work in the others.
			s.report.Notes = append(s.report.Notes, t.noticeText("", notice{problem: problemNotSent, cause: err}))
		}
	}
	return nil
}

// round lists and syncs each tree that needs it. Read-only trees are listed last and sent first, because they may hold
// the objects that a ref in another tree names.
func (s *session) round(ctx context.Context, last bool) error {
	var writable, readOnly []*treeState
	for _, t := range s.trees {
		if t.needsRound && t.Writable {
			writable = append(writable, t)
		} else if t.isOpen && !t.Writable && s.mode&Send != 0 {
			readOnly = append(readOnly, t)
		}
	}
	for _, t := range slices.Concat(writable, readOnly) {
		first := t.host.scanned == nil
		changed, err := s.list(ctx, t)
		mayAddTracked := first || t.mayAddTracked(changed)
		s.indexChanged = s.indexChanged || t.Git && mayAddTracked
		if err == nil && mayAddTracked && s.addTrackedPaths(t) {
			_, err = s.list(ctx, t)
		}
		if err != nil {
			t.prunePending()
			return fmt.Errorf("%s: %w", t.Source, err)
		}
	}
	for _, t := range slices.Concat(readOnly, writable) {
		err := s.syncTree(t, last)
		t.prunePending()
		if err := errors.Join(err, t.base.save()); err != nil {
			return fmt.Errorf("%s: %w", t.Source, err)
		}
	}
	return nil
}

// syncTree merges a tree that has just been listed, and carries its changes. last says that no round will follow.
func (s *session) syncTree(t *treeState, last bool) error {
	t.needsRound = false
	t.forgetFetchFailures()
	m := &merge{
		scope: t.host.scope, base: t.base, host: t.host.seen, sandbox: t.sandbox, guarded: t.guarded, suffix: t.conflictSuffix,
		reset: s.mode&Reset != 0 || !t.Writable,
	}
	m.decide(t.pending)
	if s.mode&Bring == 0 || !t.Writable {
		m.fetch, m.problems = nil, nil
	}
	if s.mode&Send == 0 {
		m.send = nil
	} else {
		t.reportUnread()
	}
	if !last {
		t.deferUntilIgnoresSync(m)
	}
	for path, what := range m.problems {
		t.notices[path] = notice{problem: what, suffix: t.suffixes[path]}
	}
	s.fetch(t, m.inOrder(m.fetch, false))
	err := s.send(t, m.inOrder(m.send, !t.Writable))
	// The sandbox starts to watch its new directories in the next round, which is better done before its first command.
	justFilled := s.mode&Reset != 0 && t.Writable && len(m.send) > 0
	if justFilled && len(t.notices) == 0 {
		t.needsRound = true
	}
	return cmp.Or(s.err, err)
}

// fetch requests the content of the changes from the sandbox, and applies them to the host in order.
func (s *session) fetch(t *treeState, changes []change) {
	if len(changes) == 0 {
		return
	}
	wanted := slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return !c.hasContent() })
	s.putRequest(opFetch, t)
	s.putCount(len(wanted))
	for _, c := range wanted {
		s.putText(c.path)
	}
	_ = s.flush()
	objectMissing := t.lacksObjects()
	for _, c := range changes {
		r := t.host.role(c.path)
		if s.err != nil || objectMissing && r.usesLockFile() {
			// The refs come last, and none may name an object that is missing.
			s.skipNext(c, &s.bytesLeft)
			continue
		}
		now, err := s.applyNext(writer{side: t.host, allowNewer: true}, c, &s.bytesLeft)
		t.pending[c.path] = true
		switch onHost := t.host.seen.at(c.path); {
		case err != nil:
			t.notices[c.path] = notice{problem: problemNotFetched, cause: err}
			t.needsRound = t.needsRound || errors.Is(err, errChanged)
			objectMissing = objectMissing || r == roleObject
		case c.asidePath != "" && onHost.kind.opaque():
			t.base.set(c.path, onHost, now)
		case c.asidePath != "":
			// The host's version now counts as the only change, so the next round sends it, and the second name too.
			t.base.set(c.path, now, now)
			t.needsRound = true
		default:
			t.base.set(c.path, now, now)
			s.report.Brought += t.counts(c)
			s.report.Changes++
			s.indexChanged = s.indexChanged || r == roleIndex
		}
	}
}

// send has the sandbox apply the changes in order, and records the outcome of each.
func (s *session) send(t *treeState, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	s.putRequest(opStore, t)
	s.putFlag(!t.Writable)
	s.putCount(len(changes))
	for _, c := range changes {
		s.putText(c.path)
		s.putVersion(c.to)
		if c.hasContent() {
			s.putContent(t.host, c.path, c.to.kind)
		}
	}
	_ = s.flush()
	for _, c := range changes {
		t.pending[c.path] = true
		switch err := s.readOutcome(); {
		case s.err != nil:
			return s.err
		case err == nil:
			t.base.set(c.path, c.to, c.to.forSandbox())
			t.setSandbox(c.path, c.to.forSandbox())
			s.report.Sent += t.counts(c)
			s.report.Changes++
		case errors.Is(err, errChanged):
			t.needsRound = true
		default:
			t.notices[c.path] = notice{problem: problemNotSent, cause: err}
			s.report.Unsent++
		}
	}
	return nil
}

// An idleTimeoutStream closes its stream if one read or write takes longer than IdleTimeout.
type idleTimeoutStream struct{ io.ReadWriteCloser }

func (i idleTimeoutStream) Read(b []byte) (int, error) {
	defer time.AfterFunc(IdleTimeout, func() { i.Close() }).Stop()
	return i.ReadWriteCloser.Read(b)
}

func (i idleTimeoutStream) Write(b []byte) (int, error) {
	defer time.AfterFunc(IdleTimeout, func() { i.Close() }).Stop()
	return i.ReadWriteCloser.Write(b)
}
