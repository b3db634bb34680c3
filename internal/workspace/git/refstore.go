package git

import (
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"
)

const (
	symrefPrefix = reftable.SymrefPrefix
	branchPrefix = "refs/heads/"
	// unreadableRef is the value of a ref that is damaged, or half written. It is left alone on both sides.
	unreadableRef = "?"

	maxRefName    = 1024
	maxPackedRefs = 256 << 20
)

// isRefName reports whether git accepts a name below refs/. Such a name is also safe as a path.
func isRefName(name string) bool {
	if !strings.HasPrefix(name, "refs/") || len(name) > maxRefName || strings.HasSuffix(name, ".") ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.ContainsAny(name, " ~^:?*[\\") || hasControl(name) {
		return false
	}
	for word := range strings.SplitSeq(name, "/") {
		if word == "" || word[0] == '.' || strings.HasSuffix(word, ".lock") {
			return false
		}
	}
	return true
}

func hasControl(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r == 0x7f })
}

// isPseudoRef reports whether name is one of the refs beside HEAD that git keeps for an operation.
func isPseudoRef(name string) bool {
	switch name {
	case "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH", "BISECT_HEAD", "BISECT_EXPECTED_REV":
		return true
	}
	return false
}

// isWorktreeRef reports whether each worktree has its own ref of this name.
func isWorktreeRef(name string) bool {
	return !strings.HasPrefix(name, "refs/") || strings.HasPrefix(name, "refs/bisect/") ||
		strings.HasPrefix(name, "refs/worktree/") || strings.HasPrefix(name, "refs/rewritten/")
}

func isHexHash(s string, hashSize int) bool {
	return len(s) == 2*hashSize && strings.Trim(s, "0123456789abcdef") == ""
}

func isNullHash(s string) bool { return strings.Trim(s, "0") == "" }

// parseRefValue returns the value that the content of a loose ref stands for.
func parseRefValue(content string, hashSize int) string {
	content = strings.TrimRight(content, " \t\r\n")
	target, symbolic := strings.CutPrefix(content, symrefPrefix)
	if symbolic && isRefName(target) || isHexHash(content, hashSize) && !isNullHash(content) {
		return content
	}
	return unreadableRef
}

// parsePackedRefs returns the values in a packed-refs file by name.
func parsePackedRefs(data string, hashSize int) (map[string]string, error) {
	refs := map[string]string{}
	for line := range strings.Lines(data) {
		line, whole := strings.CutSuffix(line, "\n")
		hash, name, _ := strings.Cut(line, " ")
		switch {
		case whole && isHexHash(hash, hashSize):
			if isRefName(name) {
				refs[name] = parseRefValue(hash, hashSize)
			}
		case !whole || !strings.HasPrefix(line, "# pack-refs with:") && !strings.HasPrefix(line, "^"):
			return nil, errors.New("packed-refs is damaged")
		}
	}
	return refs, nil
}

// withoutPackedRefs returns a packed-refs file less some refs.
func withoutPackedRefs(data string, drop map[string]bool) string {
	var out strings.Builder
	dropping := false
	for line := range strings.Lines(data) {
		if line[0] != '^' {
			_, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			dropping = drop[name]
		}
		if !dropping {
			out.WriteString(line)
		}
	}
	return out.String()
}

// A refStore is the refs of one side of a git directory, whether they are loose, packed or in a reftable.
type refStore struct {
	dir      *folder
	hashSize int
	// values holds HEAD, the pseudo-refs and all below refs/. The value of the stash is its whole list.
	values map[string]string
	// stack is nil unless the refs are in a reftable.
	stack *reftable.Stack

	packed      map[string]string
	packedStamp string
}

func readRefs(s *side, hashSize int) (*refStore, error) {
	r := &refStore{dir: s.folder, hashSize: hashSize, values: map[string]string{}}
	if s.reftable {
		if err := r.readStack(); err != nil {
			return nil, err
		}
		for name := range r.stack.Refs {
			if name == "HEAD" || isPseudoRef(name) || isRefName(name) {
				r.values[name] = r.current(name)
			}
		}
		return r, nil
	}
	// Git packs a ref before it removes the loose file, so in this order none is missed.
	for _, name := range s.looseRefs {
		if name == "HEAD" || isPseudoRef(name) || isRefName(name) {
			if value := r.loose(name); value != "" {
				r.values[name] = value
			}
		}
	}
	if err := r.readPacked(); err != nil {
		return nil, err
	}
	for name, value := range r.packed {
		if r.values[name] == "" {
			r.values[name] = value
		}
	}
	if tip := r.values[stashRef]; tip != "" {
		r.values[stashRef] = r.stashList(tip)
	}
	return r, nil
}

// refsIn reads the refs of a git directory that has not been surveyed.
func refsIn(dir *folder, hashSize int) (*refStore, error) {
	s, err := surveySide(dir, nil)
	if err != nil {
		return nil, err
	}
	return readRefs(s, hashSize)
}

func (r *refStore) readStack() (err error) {
	r.stack, err = reftable.Read(func(name string) ([]byte, error) {
		data, _, err := r.dir.readStat("reftable/"+name, reftable.MaxSize)
		return data, err
	}, r.hashSize)
	if isAbsent(err) {
		return r.dir.wrap("reftable", errBusy)
	}
	return err
}

func (r *refStore) readPacked() error {
	stamp := r.dir.stampOf("packed-refs")
	if stamp == r.packedStamp {
		return nil
	}
	data, err := r.dir.text("packed-refs", maxPackedRefs)
	if err == nil {
		r.packed, err = parsePackedRefs(data, r.hashSize)
	}
	if err == nil {
		r.packedStamp = stamp
	}
	return err
}

func (r *refStore) loose(name string) string {
	data, _, err := r.dir.readStat(name, maxLineFile)
	if err == nil {
		return parseRefValue(string(data), r.hashSize)
	} else if isAbsent(err) || r.dir.hasDir(name) {
		return ""
	}
	return unreadableRef
}

// current returns the value that a ref has now. For a reftable, that is as of readStack.
func (r *refStore) current(name string) string {
	var value string
	if r.stack != nil {
		if value = r.stack.Refs[name]; value != "" {
			value = parseRefValue(value, r.hashSize)
		}
	} else if value = r.loose(name); value == "" {
		if r.readPacked() != nil {
			return unreadableRef
		}
		value = r.packed[name]
	}
	if name == stashRef && value != "" {
		return r.stashList(value)
	}
	return value
}

// tips returns the objects that the refs whose names have a prefix point to.
func (r *refStore) tips(prefix string) []string {
	var tips []string
	for name, value := range r.values {
		if tip := refTip(name, value); strings.HasPrefix(name, prefix) && isHexHash(tip, r.hashSize) {
			tips = append(tips, tip)
		}
	}
	return tips
}

// A refUpdate changes a ref from one value to another, and adds lines to its log. With equal values it only adds those.
type refUpdate struct {
	name, old, new string
	log            []string
}

// apply makes the updates whose refs still have the old value, and returns the names of those that it made.
// objects tells where an annotated tag leads, which a reftable must record.
func (r *refStore) apply(updates []refUpdate, objects *objectStore) (map[string]bool, error) {
	done := map[string]bool{}
	if len(updates) == 0 {
		return done, nil
	}
	var err error
	if r.stack != nil {
		err = r.applyToStack(updates, objects, done)
	} else {
		err = r.applyToFiles(updates, done)
	}
	for _, u := range updates {
		if done[u.name] && u.new == "" {
			delete(r.values, u.name)
		} else if done[u.name] {
			r.values[u.name] = u.new
		}
	}
	return done, err
}

func (r *refStore) applyToFiles(updates []refUpdate, done map[string]bool) error {
	// Deletions go first, since a new ref may need the name of an old one for a directory.
	var errs []error
	deletions := slices.DeleteFunc(slices.Clone(updates), func(u refUpdate) bool { return u.new != "" })
	for batch := range slices.Chunk(deletions, 128) { // Each lock holds a descriptor.
		errs = append(errs, r.deleteFiles(batch, done))
	}
	// HEAD goes last, so that it never names a branch that is yet to come.
	for _, head := range []bool{false, true} {
		for _, u := range updates {
			if u.new != "" && head == (u.name == "HEAD") {
				err := r.writeFile(u)
				done[u.name] = err == nil
				errs = append(errs, err)
			}
		}
	}
	return firstError(errs...)
}

// firstError picks one error to report, and prefers one that calls for another try.
func firstError(errs ...error) error {
	var first error
	for _, err := range errs {
		if errors.Is(err, errBusy) {
			return err
		} else if first == nil {
			first = err
		}
	}
	return first
}

func (r *refStore) writeFile(u refUpdate) error {
	// A lock that is taken in vain would wake the watchers, and so bring on the next try at once.
	r.dir.removeEmptyTree(u.name)
	if r.current(u.name) != u.old || r.dir.hasDir(u.name) {
		return r.dir.wrap(u.name, errBusy)
	}
	l, err := r.dir.lock(u.name, refTip(u.name, u.new)+"\n")
	if err != nil {
		return err
	}
	defer l.release()
	if r.current(u.name) != u.old {
		return r.dir.wrap(u.name, errBusy)
	}
	r.dir.removeEmptyTree("logs/" + u.name)
	if u.name == stashRef {
		err = r.dir.write("logs/"+stashRef, joinLines(stashLog(u.new)))
	} else if len(u.log) > 0 {
		_ = r.dir.appendTo("logs/"+u.name, joinLines(u.log)) // A log that cannot be written must not hold its ref back.
	}
	if err != nil || u.new == u.old {
		return err
	}
	return l.commit(false)
}

func (r *refStore) deleteFiles(updates []refUpdate, done map[string]bool) error {
	var errs []error
	locked := map[string]bool{}
	for _, u := range updates {
		l, err := r.dir.lock(u.name, "")
		if err == nil {
			defer r.removeParents(u.name)
			defer l.release()
			if r.current(u.name) != u.old {
				err = r.dir.wrap(u.name, errBusy)
			}
		}
		locked[u.name] = err == nil
		errs = append(errs, err)
	}
	// The lock on packed-refs is held to the end, or git could pack a loose file that is about to go.
	l, err := r.dir.lock("packed-refs", "")
	if err != nil {
		return err
	}
	defer l.release()
	before, err := r.dir.text("packed-refs", maxPackedRefs)
	if err != nil {
		return err
	}
	if after := withoutPackedRefs(before, locked); after != before {
		if err := r.dir.create("packed-refs", 0o666, writeText(after)); err != nil {
			return err
		}
	}
	for name, ok := range locked {
		if ok {
			err := r.dir.remove(name)
			done[name] = err == nil
			errs = append(errs, err, r.dir.remove("logs/"+name))
		}
	}
	return firstError(errs...)
}

func writeText(content string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	}
}

// removeParents removes the directories that a deletion has left empty, but for the likes of refs/heads.
func (r *refStore) removeParents(name string) {
	for dir := path.Dir(name); strings.Count(dir, "/") > 1; dir = path.Dir(dir) {
		r.dir.removeEmpty(dir)
		r.dir.removeEmpty("logs/" + dir)
	}
}

func (r *refStore) applyToStack(updates []refUpdate, objects *objectStore, done map[string]bool) error {
	var queries []string
	for _, u := range updates {
		if isHexHash(u.new, r.hashSize) {
			queries = append(queries, u.new+"^{}")
		}
	}
	peeled, err := objects.lookUp(queries)
	if err != nil {
		return err
	}
	const list = "reftable/" + reftable.ListName
	l, err := r.dir.lock(list, "")
	if err != nil {
		return err
	}
	defer l.release()
	if err := r.readStack(); err != nil {
		return err
	}
	var changes []reftable.Update
	var stale error
	for _, u := range updates {
		if r.current(u.name) != u.old {
			stale = r.dir.wrap(u.name, errBusy)
			continue
		}
		change := reftable.Update{Name: u.name, Value: refTip(u.name, u.new), Delete: u.new == "", Log: u.log}
		if target := peeled[u.new+"^{}"].hash; target != u.new {
			change.Peeled = target
		}
		if u.name == stashRef {
			change.Log, change.ReplaceLog = stashLog(u.new), true
		}
		changes = append(changes, change)
	}
	if len(changes) == 0 {
		return stale
	}
	addition, err := r.stack.Append(changes)
	if err != nil {
		return err
	}
	if err := r.dir.create("reftable/"+addition.Name, 0o666, writeText(string(addition.Table))); err != nil {
		return err
	}
	if _, err := l.file.Write(addition.List); err != nil {
		return err
	}
	if err := l.commit(false); err != nil {
		return err
	}
	for _, change := range changes {
		done[change.Name] = true
	}
	for _, name := range addition.Obsolete {
		_ = r.dir.remove("reftable/" + name) // Git clears away tables that no list names.
	}
	return stale
}

// readTail returns the last whole lines of a file, within limit bytes.
func (f *folder) readTail(name string, limit int64) (string, error) {
	file, st, err := f.open(name, unix.O_RDONLY, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	start := max(st.Size-limit, 0)
	data, err := io.ReadAll(io.NewSectionReader(file, start, limit))
	tail := string(data)
	if start > 0 {
		_, tail, _ = strings.Cut(tail, "\n")
	}
	return tail[:strings.LastIndexByte(tail, '\n')+1], err
}
