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
	for _, tree := range r.trees {
		tree.isOpen, tree.needsRound, tree.notices = false, false, map[string]notice{}
		if tree.Dir != "" {
			tree.host.tempDir = tempDir
		}
	}
	current := &session{Replica: r, wire: newWire(idleTimeoutStream{stream}, idleTimeoutStream{stream}), mode: mode, bytesLeft: maxFetched}
	err = current.run(ctx)
	for _, tree := range r.trees {
		if tree.isOpen {
			tree.host.root.Close()
		}
		if mode&Background != 0 {
			tree.forgetFetchFailures()
		}
		// After an error, the two ends may disagree about the sandbox's listing.
		tree.sandboxListed = tree.sandboxListed && err == nil
		current.report.add(tree)
	}
	// No event reports that a lock has gone or that the connection works again, so a timer triggers the retry.
	if mode&Background != 0 && (err != nil || current.anyNeedsRound()) {
		time.AfterFunc(retryAfter, r.watcher.signal)
	}
	if err != nil {
		err = errors.New(msg.Escape(err.Error()))
	}
	return current.report, err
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
		for _, tree := range s.trees {
			if s.indexChanged && s.addTrackedPaths(tree) {
				tree.needsRound = true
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
	return slices.ContainsFunc(s.trees, func(tree *treeState) bool { return tree.needsRound })
}

// openTrees loads each tree's base and opens the host's side. A read-only tree that has gone is skipped.
func (s *session) openTrees() error {
	for _, tree := range s.trees {
		if err := tree.load(s.dir); err != nil {
			return err
		}
		err := tree.openRoot()
		switch {
		case err == nil:
			tree.needsRound = tree.Writable || s.mode&Send != 0
		case tree.Writable || len(tree.base.pairs) == 0 && s.mode&Send != 0:
			return err
		case s.mode&Send != 0 && s.mode&Background == 0: // This tree must not hold back the work in the others.
			s.report.Notes = append(s.report.Notes, tree.noticeText("", notice{problem: problemNotSent, cause: err}))
		}
	}
	return nil
}

// round lists and syncs each tree that needs it. Read-only trees are listed last and sent first, because they may hold
// the objects that a ref in another tree names.
func (s *session) round(ctx context.Context, last bool) error {
	var writable, readOnly []*treeState
	for _, tree := range s.trees {
		if tree.needsRound && tree.Writable {
			writable = append(writable, tree)
		} else if tree.isOpen && !tree.Writable && s.mode&Send != 0 {
			readOnly = append(readOnly, tree)
		}
	}
	for _, tree := range slices.Concat(writable, readOnly) {
		first := tree.host.scanned == nil
		changed, err := s.list(ctx, tree)
		mayAddTracked := first || tree.mayAddTracked(changed)
		s.indexChanged = s.indexChanged || tree.Git && mayAddTracked
		if err == nil && mayAddTracked && s.addTrackedPaths(tree) {
			_, err = s.list(ctx, tree)
		}
		if err != nil {
			tree.prunePending()
			return fmt.Errorf("%s: %w", tree.Source, err)
		}
	}
	for _, tree := range slices.Concat(readOnly, writable) {
		err := s.syncTree(tree, last)
		tree.prunePending()
		if err := errors.Join(err, tree.base.save()); err != nil {
			return fmt.Errorf("%s: %w", tree.Source, err)
		}
	}
	return nil
}

// syncTree merges a tree that has just been listed, and carries its changes. last says that no round will follow.
func (s *session) syncTree(tree *treeState, last bool) error {
	tree.needsRound = false
	tree.forgetFetchFailures()
	merged := &merge{
		scope: tree.host.scope, base: tree.base, host: tree.host.seen, sandbox: tree.sandbox, guarded: tree.guarded, suffix: tree.conflictSuffix,
		reset: s.mode&Reset != 0 || !tree.Writable,
	}
	merged.decide(tree.pending)
	if s.mode&Bring == 0 || !tree.Writable {
		merged.fetch, merged.problems = nil, nil
	}
	if s.mode&Send == 0 {
		merged.send = nil
	} else {
		tree.reportUnread()
	}
	if !last {
		tree.deferUntilIgnoresSync(merged)
	}
	for path, what := range merged.problems {
		tree.notices[path] = notice{problem: what, suffix: tree.suffixes[path]}
	}
	const removeLateOnHost = false
	removeLateInSandbox := !tree.Writable
	s.fetch(tree, merged.inOrder(merged.fetch, removeLateOnHost))
	err := s.send(tree, merged.inOrder(merged.send, removeLateInSandbox))
	// The sandbox starts to watch its new directories in the next round, which is better done before its first command.
	justFilled := s.mode&Reset != 0 && tree.Writable && len(merged.send) > 0
	if justFilled && len(tree.notices) == 0 {
		tree.needsRound = true
	}
	return cmp.Or(s.err, err)
}

// fetch requests the content of the changes from the sandbox, and applies them to the host in order.
func (s *session) fetch(tree *treeState, changes []change) {
	if len(changes) == 0 {
		return
	}
	wanted := slices.DeleteFunc(slices.Clone(changes), func(update change) bool { return !update.hasContent() })
	s.putRequest(opFetch, tree)
	s.putCount(len(wanted))
	for _, update := range wanted {
		s.putText(update.path)
	}
	_ = s.flush()
	objectMissing := tree.lacksObjects()
	for _, update := range changes {
		pathRole := tree.host.role(update.path)
		if s.err != nil || objectMissing && pathRole.usesLockFile() {
			// The refs come last, and none may name an object that is missing.
			s.skipNext(update, &s.bytesLeft)
			continue
		}
		now, err := s.applyNext(writer{side: tree.host, allowNewer: true}, update, &s.bytesLeft)
		tree.pending[update.path] = true
		switch onHost := tree.host.seen.at(update.path); {
		case err != nil:
			tree.notices[update.path] = notice{problem: problemNotFetched, cause: err}
			tree.needsRound = tree.needsRound || errors.Is(err, errChanged)
			objectMissing = objectMissing || pathRole == roleObject
		case update.asidePath != "" && onHost.kind.opaque():
			tree.base.set(update.path, onHost, now)
		case update.asidePath != "":
			// The host's version now counts as the only change, so the next round sends it, and the second name too.
			tree.base.set(update.path, now, now)
			tree.needsRound = true
		default:
			tree.base.set(update.path, now, now)
			s.report.Brought += tree.counts(update)
			s.report.Changes++
			s.indexChanged = s.indexChanged || pathRole == roleIndex
		}
	}
}

// send has the sandbox apply the changes in order, and records the outcome of each.
func (s *session) send(tree *treeState, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	s.putRequest(opStore, tree)
	s.putFlag(!tree.Writable)
	s.putCount(len(changes))
	for _, update := range changes {
		s.putText(update.path)
		s.putVersion(update.to)
		if update.hasContent() {
			s.putContent(tree.host, update.path, update.to.kind)
		}
	}
	_ = s.flush()
	for _, update := range changes {
		tree.pending[update.path] = true
		switch err := s.readOutcome(); {
		case s.err != nil:
			return s.err
		case err == nil:
			tree.base.set(update.path, update.to, update.to.forSandbox())
			tree.setSandbox(update.path, update.to.forSandbox())
			s.report.Sent += tree.counts(update)
			s.report.Changes++
		case errors.Is(err, errChanged):
			tree.needsRound = true
		default:
			tree.notices[update.path] = notice{problem: problemNotSent, cause: err}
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
