package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/nofollow"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

const (
	// maxRounds is how often a sync goes over the trees while they change under it, and roundPause the time between.
	maxRounds, roundPause = 4, 50 * time.Millisecond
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
	// Meanwhile is added while commands run. What is left then is not told, as a later sync deals with it.
	Meanwhile
	// Anew is added to the first Send into copies that an earlier sandbox has left, with all its work brought back.
	// Where that went on with its own version after a conflict, this one gets the host's.
	Anew
	Both = Send | Bring
)

// A tree is one during a sync.
type tree struct {
	Tree
	near   *side
	far    listing
	base   base
	covers map[string]layout.Guard
	// unsettled is set while it needs a round.
	unsettled bool
	// told holds what the user is to hear, by path.
	told map[string]telling
}

type session struct {
	*Replica
	*wire
	way    Way
	trees  []*tree
	room   int64
	report Report
	// spare is the Replica's Dir.
	spare *os.File
	// restaged is set once an index has come back.
	restaged bool
}

// Sync deals with what has changed on either side. stream leads to a [Server], and is closed. A sync that is cut short
// can be done again.
func (r *Replica) Sync(ctx context.Context, stream io.ReadWriteCloser, way Way) (Report, error) {
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	s := &session{Replica: r, wire: newWire(impatient{stream}, impatient{stream}), way: way, room: maxBrought}
	var err error
	if s.spare, err = os.Open(r.Dir); err != nil {
		return Report{}, err
	}
	defer s.spare.Close()
	err = s.run(ctx)
	for _, t := range s.trees {
		t.near.root.Close()
		if s.way&Meanwhile != 0 {
			t.forgetStuck()
		}
		s.report.add(t, s.suffix())
	}
	if err != nil {
		err = errors.New(text.Escape(err.Error()))
	}
	return s.report, err
}

func (s *session) suffix() string { return ownMark + filepath.Base(s.Dir) }

func (s *session) run(ctx context.Context) error {
	if theirs := s.number(math.MaxUint8); s.err != nil {
		return s.err
	} else if theirs != protocol {
		return errors.New("the sandbox was started by an incompatible build of paddock")
	} else if err := s.openTrees(); err != nil {
		return err
	}
	for round := range maxRounds {
		if !slices.ContainsFunc(s.trees, func(t *tree) bool { return t.unsettled }) {
			break
		}
		time.Sleep(time.Duration(max(round-1, 0)) * roundPause)
		if err := s.round(ctx, round == maxRounds-1); err != nil {
			return err
		}
		// An index that has come back may name files that are ignored.
		for _, t := range s.trees {
			t.unsettled = s.restaged && s.widen(t) || t.unsettled
		}
	}
	return nil
}

func (s *session) openTrees() error {
	if s.tracked == nil {
		s.tracked, s.unread = map[string]map[string]bool{}, map[string]map[string]bool{}
	}
	for _, from := range s.Trees {
		t := &tree{Tree: from, covers: map[string]layout.Guard{}, unsettled: from.Writable || s.way&Send != 0, told: map[string]telling{}}
		for _, c := range t.Covers {
			if c.Guard != layout.Pin && t.covers[c.Path] != layout.Mask {
				t.covers[c.Path] = c.Guard
			}
		}
		if s.tracked[t.Source] == nil {
			s.tracked[t.Source] = map[string]bool{}
		}
		t.near = &side{scope: scope{
			ignores: t.Ignores, project: t.Project, git: t.Git, carriesIgnored: t.CarriesIgnored, tracked: s.tracked[t.Source],
		}}
		t.near.hides = func(path string) (masked, secret bool) {
			return t.covers[path] == layout.Mask, t.Project && s.Secret != nil && s.Secret(path)
		}
		top := t.Source
		if t.Dir != "" {
			top, t.near.spare = t.Dir, s.spare
		}
		if t.IsFile {
			top, t.near.only = filepath.Dir(top), filepath.Base(top)
		}
		var err error
		if t.base, err = s.load(from); err != nil {
			return err
		}
		if s.way&Anew != 0 {
			t.base.forgetConflicts()
		}
		// One tree may lie in another, where the sandbox can put a link on the way to it.
		switch fd, err := nofollow.Real(top); {
		case err == nil:
			t.near.root = os.NewFile(uintptr(fd), top)
			s.trees = append(s.trees, t)
		case t.Writable || len(t.base) == 0 && s.way != Bring:
			return fmt.Errorf("opening %s: %w", top, err)
		case s.way != Bring: // it must not hold back the work in the others
			s.report.Notes = append(s.report.Notes, t.tell("", telling{unsent, err}, ""))
		}
	}
	return nil
}

// guarded reports whether the sandbox may not change a path.
func (t *tree) guarded(path string) bool {
	for above := path; above != ""; above, _ = split(above) {
		if t.covers[above] != "" {
			return true
		}
	}
	return t.IsFile && (path != t.near.only || t.far[path].kind != file)
}

// round goes once over the trees that need it. Those that are read-only are listed last and sent first,
// since the objects that a ref names may lie in one.
func (s *session) round(ctx context.Context, last bool) error {
	var writable, readOnly []*tree
	for _, t := range s.trees {
		if t.unsettled && t.Writable {
			writable = append(writable, t)
		} else if t.unsettled {
			readOnly = append(readOnly, t)
		}
	}
	for _, t := range slices.Concat(writable, readOnly) {
		err := s.list(ctx, t)
		if err == nil && s.widen(t) {
			err = s.list(ctx, t)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.Source, err)
		}
	}
	for _, t := range slices.Concat(readOnly, writable) {
		before := maps.Clone(t.base)
		err := s.settle(t, last)
		if !maps.Equal(before, t.base) {
			err = errors.Join(err, s.save(t.Tree, t.base))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.Source, err)
		}
	}
	return nil
}

func (t *tree) forgetStuck() {
	maps.DeleteFunc(t.told, func(_ string, told telling) bool { return told.what == stuck })
}

// settle carries the changes of a tree that has just been listed.
func (s *session) settle(t *tree, last bool) error {
	t.unsettled = false
	t.forgetStuck()
	m := &merge{scope: t.near.scope, base: t.base, near: t.near.seen, far: t.far, guarded: t.guarded, suffix: s.suffix()}
	m.decide()
	if s.way&Bring == 0 {
		m.bring, m.findings = nil, nil
	}
	if s.way&Send == 0 {
		m.send = nil
	} else {
		s.tellUnread(t)
	}
	t.awaitRules(m, last)
	for path, what := range m.findings {
		t.told[path] = telling{what: what}
	}
	s.bring(t, m.inOrder(m.bring, false))
	err := s.send(t, m.inOrder(m.send, !t.Writable))
	for path, p := range t.base {
		if e := t.near.seen[path]; e.version == p.near && e.kind == file && !e.fresh && e.stamp != p.stamp {
			t.base[path] = pair{p.near, p.far, e.stamp}
		}
	}
	return cmp.Or(s.err, err)
}

// tellUnread tells of a path of the host's that cannot be sent, once for as long as that lasts.
func (s *session) tellUnread(t *tree) {
	now := map[string]bool{}
	for path, e := range t.near.seen {
		if e.kind != unread {
			continue
		}
		if now[path] = true; !s.unread[t.Source][path] {
			t.told[path] = telling{unsent, errUnread}
		}
	}
	s.unread[t.Source] = now
}

// awaitRules asks for another round if this one changes what is ignored, and leaves to it what the host ignores for now.
func (t *tree) awaitRules(m *merge, last bool) {
	if !t.Project || len(t.far) == 0 || last {
		return
	}
	for _, changes := range []map[string]change{m.bring, m.send} {
		for path := range changes {
			_, name := split(path)
			t.unsettled = t.unsettled || name == ".gitignore"
		}
	}
	if t.unsettled {
		maps.DeleteFunc(m.bring, func(path string, _ change) bool { return m.near.at(path).kind == ignored })
		maps.DeleteFunc(m.findings, func(path string, _ finding) bool { return m.near.at(path).kind == ignored })
	}
}

func (s *session) request(op int, t *tree) {
	s.putCount(op)
	s.putText(t.name())
	s.putScope(t.near.scope)
}

// list has both sides scanned at once. Of the sandbox's, only the parts that are not as in the base are sent.
func (s *session) list(ctx context.Context, t *tree) error {
	cache := t.near.seen
	if t.far = make(listing, len(t.base)); cache == nil {
		cache = make(listing, len(t.base))
	}
	for path, p := range t.base {
		if p.far.kind != absent {
			t.far[path] = entry{version: p.far}
		}
		if t.near.seen == nil {
			cache[path] = entry{version: p.near, stamp: p.stamp}
		}
	}
	if t.near.ignores = t.Ignores; t.Project {
		t.near.ignores += "\n" + git.FindWorktree(t.Source, s.gitReader()).Excludes()
	}
	if !t.Writable {
		return t.near.scan(ctx, cache)
	}
	known := sumUp(t.far, len(t.far)/bucketSize+1)
	s.request(opList, t)
	s.putCount(len(known))
	for _, sum := range known {
		s.putBytes(sum[:])
	}
	if err := errors.Join(s.flush(), t.near.scan(ctx, cache)); err != nil {
		return err
	}
	return s.readListing(t, known)
}

func (s *session) readListing(t *tree, known buckets) error {
	if err := s.outcome(); err != nil {
		return fmt.Errorf("in the sandbox: %w", err)
	}
	differs := make([]bool, len(known))
	for i := range differs {
		differs[i] = s.flag()
	}
	maps.DeleteFunc(t.far, func(path string, _ entry) bool { return differs[known.of(path)] })
	size := 0
	for v := s.version(); v.kind != absent && s.err == nil; v = s.version() {
		path := s.path()
		switch r := t.near.role(path); {
		case v.kind.masked(), r == passing, r == packedRefs && v.kind == file:
			s.fail(errGarbled)
		case v.kind == file:
			v = fileVersion(r, v.mode, v.sum)
		}
		t.far[path] = entry{version: v}
		if size += len(path); size > maxListing || len(t.far) > maxEntries {
			s.fail(errTooMany)
		}
	}
	for path := range t.far {
		if dir, _ := split(path); dir != "" && t.far[dir].kind != directory {
			s.fail(errGarbled)
		}
	}
	return s.err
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
			if c.hasContent() {
				_, _ = io.Copy(io.Discard, &incoming{wire: s.wire, room: &s.room})
			}
			continue
		}
		now, err := s.take(writer{side: t.near, lax: true}, c, &s.room)
		switch {
		case err != nil:
			t.told[c.path] = telling{stuck, err}
			t.unsettled, lacking = t.unsettled || errors.Is(err, errMoved), lacking || r == object
		case c.aside != "":
			t.base.set(c.path, t.near.seen[c.path].version, now)
		default:
			t.base.set(c.path, now, now)
			s.report.Brought += t.counts(c)
			s.restaged = s.restaged || r == index
		}
	}
}

// lacksObjects reports whether the sandbox has objects that it could not list, such as a pack that is too large.
func (t *tree) lacksObjects() bool {
	for path, told := range t.told {
		if told.what == stuck && (t.near.role(path) == object || t.near.role(path+"/name") == object) {
			return true
		}
	}
	return false
}

func (s *session) send(t *tree, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	s.request(opStore, t)
	s.putFlag(!t.Writable)
	s.putCount(len(changes))
	chunk := make([]byte, maxChunk)
	for _, c := range changes {
		s.putText(c.path)
		if s.putVersion(c.to); c.hasContent() {
			s.putContent(t.near, c.path, c.to.kind, chunk)
		}
	}
	_ = s.flush()
	for _, c := range changes {
		switch err := s.outcome(); {
		case s.err != nil:
			return s.err
		case err == nil:
			t.base.set(c.path, c.to, c.to.standIn())
			s.report.Sent += t.counts(c)
		case errors.Is(err, errMoved):
			t.unsettled = true
		default:
			t.told[c.path] = telling{unsent, err}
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
