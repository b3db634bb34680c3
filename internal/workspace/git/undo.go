package git

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

var (
	errChangedSince = errors.New("you have changed it since")
	errPruned       = errors.New("git has pruned its old content")
)

// An undoer takes back a History.
type undoer struct {
	*History
	ctx  context.Context
	log  *undoLog
	left []Left
}

// Undo takes back the sandbox's changes, each only if the user has not changed the same thing since. It returns
// what it leaves, escaped. It logs what it does in segment, so that it can be undone in turn.
func (h *History) Undo(ctx context.Context, segment string) ([]Left, error) {
	u := &undoer{History: h, ctx: ctx}
	u.log = &undoLog{root: h.root, segment: func() (string, error) { return segment, nil }, added: h.add}
	scratch := filepath.Join(segment, "git-scratch")
	defer os.RemoveAll(scratch)

	// A new .git file must go before a directory can have its name back, and an old one can only return after that has left.
	u.undoPointers(true)
	for _, d := range slices.Backward(slices.Clone(h.dirs)) {
		if d.isDisplaced() {
			place := d.now
			if !isInTree(place) {
				place = d.origin
			}
			u.leave(place, u.undoPlace(d))
		}
	}
	for _, d := range slices.Clone(h.dirs) {
		if isInTree(d.now) && d.now != h.root && d.origin != "" && len(d.steps) > 0 {
			u.leave(d.now, u.undoContent(d, scratch))
		}
	}
	u.undoPointers(false)
	return u.left, errors.Join(u.log.err, ctx.Err())
}

func (u *undoer) leave(real string, why error) {
	if why != nil {
		u.left = append(u.left, Left{msg.Escape(relativeTo(u.root, real)), msg.Escape(why.Error())})
	}
}

// A reversal takes one thing back from its present value.
type reversal struct {
	thing
	from, to string
	// changes are what to log.
	changes []change
	// blocked says that the user's own change keeps some of the sandbox's.
	blocked bool
}

func (d *dirHistory) reverse(t thing, current string) reversal {
	r := reversal{thing: t, from: current, to: current}
	for _, s := range slices.Backward(d.steps[t]) {
		switch {
		case r.to == s.new || r.to == s.old:
			r.to = s.old
		case t == thing{changeRef, stashRef} && current != unreadableRef:
			r.to = mergeLines(s.new, r.to, s.old)
		default:
			r.blocked = true
			return r
		}
		r.changes = append(r.changes, change{t.kind, d.now, t.name, s.new, s.old})
	}
	return r
}

func (u *undoer) undoPointers(onlyNew bool) {
	d := u.dirAt(u.root)
	things := slices.DeleteFunc(d.things(changeFile), func(t thing) bool { return onlyNew != (d.steps[t][0].old == "") })
	if len(things) == 0 {
		return
	}
	root, err := openFolder(u.root)
	if err != nil {
		u.leave(u.root, err)
		return
	}
	defer root.close()
	for _, t := range things {
		if onlyNew && u.isNeeded(path.Join(u.root, t.name), d.steps[t]) {
			u.leave(path.Join(u.root, t.name), errChangedSince)
		} else {
			u.undoFiles(d, root, []thing{t})
		}
	}
}

// isNeeded reports whether a new .git file names a new git directory that the user has worked in since.
func (u *undoer) isNeeded(entry string, steps []step) bool {
	target := ParseGitFile(path.Dir(entry), strings.TrimPrefix(steps[len(steps)-1].new, plainFile))
	return slices.ContainsFunc(u.dirs, func(d *dirHistory) bool { return d.now == target && d.origin == "" && u.checkUntouched(d) != nil })
}

// split opens a directory that holds a git directory, and returns the path from there.
func (u *undoer) split(real string) (*folder, string, error) {
	top := u.root
	if !host.Within(top, real) {
		top = "/"
	}
	dir, err := openFolder(top)
	return dir, strings.TrimPrefix(real[len(top):], "/"), err
}

// findKept opens the segment that holds a removed git directory.
func (u *undoer) findKept(place string) (*folder, string, error) {
	name := strings.TrimPrefix(place, keptMark)
	for _, segment := range append(slices.Clone(u.segments), u.log.dir) {
		if segment != "" && fileStamp(filepath.Join(segment, name)) != "" {
			dir, err := openResolved(segment)
			return dir, name, err
		}
	}
	return nil, "", errors.New("it is no longer kept")
}

func (u *undoer) undoPlace(d *dirHistory) error {
	open := u.split
	if !isInTree(d.now) {
		open = u.findKept
	}
	from, name, err := open(d.now)
	if err != nil {
		return err
	}
	defer from.close()
	if !isInTree(d.origin) {
		if !from.hasDir(name) {
			return u.log.add(change{kind: changePlace, old: d.now}) // The user has removed it already.
		}
		if err := u.checkUntouched(d); err != nil {
			return err
		}
		_, err := u.log.keep(from, name, d.now)
		return err
	}
	to, newName, err := u.split(d.origin)
	if err != nil {
		return err
	}
	defer to.close()
	return u.log.around([]change{{kind: changePlace, old: d.now, new: d.origin}}, func() error { return from.moveTree(name, to, newName) })
}

// openGitDir returns a git directory, and the store of its objects.
func (u *undoer) openGitDir(real, scratch string) (*folder, *objectStore, error) {
	dir, err := openFolder(real)
	if err != nil {
		return nil, nil, err
	}
	common, err := openFolder(resolveFrom(real, dir.line("commondir")))
	if err != nil {
		dir.close()
		return nil, nil, err
	}
	defer common.close()
	return dir, newObjectStore(u.ctx, u.host, scratch, common.path, settingsIn(common, "config")), nil
}

// checkUntouched fails if a git directory that the sandbox made has a ref of the user's, or holds another that stays.
func (u *undoer) checkUntouched(d *dirHistory) error {
	if d.origin != "" {
		return nil
	}
	if slices.ContainsFunc(u.dirs, func(inner *dirHistory) bool {
		return inner.origin == "" && strings.HasPrefix(inner.now, d.now+"/") && u.checkUntouched(inner) != nil
	}) {
		return errChangedSince
	}
	dir, objects, err := u.openGitDir(d.now, "")
	if err != nil {
		return err
	}
	defer dir.close()
	refs, err := refsIn(dir, objects.hashSize)
	if err != nil {
		return err
	}
	for name, value := range refs.values {
		steps := d.steps[thing{changeRef, name}]
		if !isPseudoRef(name) && (len(steps) != 1 || steps[0] != step{"", value}) {
			return errChangedSince
		}
	}
	return nil
}

func (u *undoer) undoContent(d *dirHistory, scratch string) error {
	dir, objects, err := u.openGitDir(d.now, scratch)
	if err != nil {
		return err
	}
	defer dir.close()
	u.leave(d.now+"/index", u.undoIndex(d, dir, objects))
	operations := map[string][]thing{}
	for _, t := range d.things(changeFile) {
		name := operationOf(t.name)
		if name == "hooks" {
			name = t.name
		}
		operations[name] = append(operations[name], t)
	}
	for _, name := range sortedKeys(operations) {
		u.undoFiles(d, dir, operations[name])
	}
	for _, t := range d.things(changeSetting) {
		file, key, _ := strings.Cut(t.name, " ")
		if err := u.undoSetting(d, dir, t); err != nil {
			u.leave(d.now+"/"+file, fmt.Errorf("%s: %w", key, err))
		}
	}
	return u.undoRefs(d, dir, objects)
}

// undoFiles takes back files that belong together, all or none.
func (u *undoer) undoFiles(d *dirHistory, dir *folder, things []thing) {
	var reversals []reversal
	for _, t := range things {
		current, err := fileValue(dir, t.name)
		r := d.reverse(t, current)
		if r.blocked {
			err = errChangedSince
		}
		if err != nil {
			u.leave(d.now+"/"+t.name, err)
			return
		}
		reversals = append(reversals, r)
	}
	for _, r := range reversals {
		u.leave(d.now+"/"+r.name, u.log.around(r.changes, func() error { return swapFile(dir, r.name, r.from, r.to) }))
	}
}

func (u *undoer) undoSetting(d *dirHistory, dir *folder, t thing) error {
	file, key, _ := strings.Cut(t.name, " ")
	r := d.reverse(t, groupSettings(settingsIn(dir, file))[key])
	if r.blocked {
		return errChangedSince
	}
	return u.log.around(r.changes, func() error {
		return dir.edit(file, func(content string) string { return EditConfig(content, key, splitValues(r.to)) })
	})
}

func (u *undoer) undoIndex(d *dirHistory, dir *folder, objects *objectStore) error {
	things := d.things(changeEntry)
	if len(things) == 0 {
		return nil
	}
	file, err := readIndexFile(dir, objects.hashSize)
	if err != nil {
		return err
	}
	var reversals []reversal
	var hashes []string
	for _, t := range things {
		stages := slices.Clone(stagesOf(file.Entries, t.name))
		r := d.reverse(t, formatStages(stages))
		if r.blocked && len(stages) == 1 {
			stages[0].SkipWorktree, stages[0].AssumeValid = false, false // We set one for a file in quarantine, and log nothing of that.
			r = d.reverse(t, formatStages(stages))
		}
		if r.blocked {
			u.leave(d.now+"/index", fmt.Errorf("%s: %w", t.name, errChangedSince))
		}
		for _, e := range parseStages(t.name, r.to) {
			hashes = append(hashes, hex.EncodeToString([]byte(e.Hash)))
		}
		reversals = append(reversals, r)
	}
	found, err := objects.lookUp(hashes)
	if err != nil {
		return err
	}
	var changes []entryChange
	var logged []change
	for _, r := range reversals {
		stages := parseStages(r.name, r.to)
		if slices.ContainsFunc(stages, func(e index.Entry) bool {
			return e.Mode != index.ModeGitlink && !objects.partial && found[hex.EncodeToString([]byte(e.Hash))].kind == ""
		}) {
			u.leave(d.now+"/index", fmt.Errorf("%s: %w", r.name, errPruned))
		} else if len(r.changes) > 0 {
			changes, logged = append(changes, entryChange{name: r.name, new: stages}), append(logged, r.changes...)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	entries := file.with(changes, nil)
	if hasClash(entries, changes) {
		return errChangedSince
	}
	return u.log.around(logged, func() error { return file.replace(entries, file.HasTree) })
}

func (u *undoer) undoRefs(d *dirHistory, dir *folder, objects *objectStore) error {
	things := d.things(changeRef)
	if len(things) == 0 {
		return nil
	}
	refs, err := refsIn(dir, objects.hashSize)
	if err != nil {
		return err
	}
	reversals := map[string]reversal{}
	var hashes []string
	for _, t := range things {
		r := d.reverse(t, refs.values[t.name])
		reversals[t.name], hashes = r, append(hashes, refUpdate{old: r.from, new: r.to}.hashes()...)
	}
	// HEAD stays on a branch that the user has worked on since, and a new branch stays if they have switched to it.
	branch := strings.TrimPrefix(refs.values["HEAD"], symrefPrefix)
	head, headChanged := reversals["HEAD"]
	if headChanged && reversals[branch].blocked {
		reversals["HEAD"] = reversal{thing: head.thing, blocked: true}
	} else if head.blocked && reversals[branch].from != "" && reversals[branch].to == "" {
		reversals[branch] = reversal{thing: thing{changeRef, branch}, blocked: true}
	}
	found, err := objects.lookUp(hashes)
	if err != nil {
		return err
	}
	var updates []refUpdate
	var logged []change
	for _, t := range things {
		r := reversals[t.name]
		update := refUpdate{r.name, r.from, r.to, undoLogLine(r, objects.hashSize)}
		var why error
		if slices.ContainsFunc(update.hashes(), func(hash string) bool { return found[hash].kind == "" }) {
			why, r.changes = errPruned, nil
		} else if r.blocked {
			why = errChangedSince
		}
		if !isPseudoRef(r.name) {
			u.leave(d.now+"/"+r.name, why)
		}
		if logged = append(logged, r.changes...); len(r.changes) > 0 && r.from != r.to {
			updates = append(updates, update)
		}
	}
	if err := u.log.add(logged...); err != nil {
		return err
	}
	done, err := refs.apply(updates, objects)
	for _, update := range updates {
		if !done[update.name] {
			err = cmp.Or(err, errBusy)
			if err := u.log.cancel(reversals[update.name].changes...); err != nil {
				return err
			}
		}
	}
	return err
}

// undoLogLine returns the line for the reflog of a branch that is moved back.
func undoLogLine(r reversal, hashSize int) []string {
	if r.name != "HEAD" && !strings.HasPrefix(r.name, branchPrefix) || !isHexHash(r.from, hashSize) || !isHexHash(r.to, hashSize) {
		return nil
	}
	now := time.Now()
	return []string{fmt.Sprintf("%s %s paddock <paddock@localhost> %d %s\tpaddock undo", r.from, r.to, now.Unix(), now.Format("-0700"))}
}
