package git

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// undoContent reverts the index, the small files, the settings and the refs of one git directory.
func (u *undoer) undoContent(d *dirHistory, scratch string) error {
	dir, objects, err := u.openGitDir(d.current, scratch)
	if err != nil {
		return err
	}
	defer dir.close()
	u.skip(d.current+"/index", u.undoIndex(d, dir, objects))
	operations := map[string][]item{}
	for _, t := range d.changedItems(changeFile) {
		name := operationOf(t.name)
		if name == "hooks" {
			name = t.name
		}
		operations[name] = append(operations[name], t)
	}
	for _, name := range sortedKeys(operations) {
		u.undoFiles(d, dir, operations[name])
	}
	for _, t := range d.changedItems(changeSetting) {
		file, key, _ := strings.Cut(t.name, " ")
		if err := u.undoSetting(d, dir, t); err != nil {
			u.skip(d.current+"/"+file, fmt.Errorf("%s: %w", key, err))
		}
	}
	return u.undoRefs(d, dir, objects)
}

// undoFiles reverts a group of files that belong together. If any of them is blocked, it reverts none.
func (u *undoer) undoFiles(d *dirHistory, dir *dirHandle, items []item) {
	var reversals []reversal
	for _, t := range items {
		current, err := fileValue(dir, t.name)
		r := d.reverse(t, current)
		if r.blocked {
			err = errChangedSince
		}
		if err != nil {
			u.skip(d.current+"/"+t.name, err)
			return
		}
		reversals = append(reversals, r)
	}
	for _, r := range reversals {
		u.skip(d.current+"/"+r.name, u.log.logAndApply(r.changes, func() error { return swapFile(dir, r.name, r.from, r.to) }))
	}
}

func (u *undoer) undoSetting(d *dirHistory, dir *dirHandle, t item) error {
	file, key, _ := strings.Cut(t.name, " ")
	r := d.reverse(t, groupSettings(readSettings(dir, file))[key])
	if r.blocked {
		return errChangedSince
	}
	return u.log.logAndApply(r.changes, func() error {
		return dir.edit(file, func(content string) string { return EditConfig(content, key, splitValues(r.to)) })
	})
}

// undoIndex reverts the changed index entries, except those whose old blob git has pruned.
func (u *undoer) undoIndex(d *dirHistory, dir *dirHandle, objects *objectStore) error {
	items := d.changedItems(changeEntry)
	if len(items) == 0 {
		return nil
	}
	file, err := readIndexFile(dir, objects.hashSize)
	if err != nil {
		return err
	}
	var reversals []reversal
	var hashes []string
	for _, t := range items {
		stages := slices.Clone(stagesOf(file.Entries, t.name))
		r := d.reverse(t, formatStages(stages))
		if r.blocked && len(stages) == 1 {
			// paddock sets one of these bits for a file in quarantine, and does not log that. So try again without
			// them.
			stages[0].SkipWorktree, stages[0].AssumeValid = false, false
			r = d.reverse(t, formatStages(stages))
		}
		if r.blocked {
			u.skip(d.current+"/index", fmt.Errorf("%s: %w", t.name, errChangedSince))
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
		isPruned := slices.ContainsFunc(stages, func(e index.Entry) bool {
			return e.Mode != index.ModeGitlink && !objects.isPartial && found[hex.EncodeToString([]byte(e.Hash))].kind == ""
		})
		if isPruned {
			u.skip(d.current+"/index", fmt.Errorf("%s: %w", r.name, errPruned))
		} else if len(r.changes) > 0 {
			changes = append(changes, entryChange{name: r.name, new: stages})
			logged = append(logged, r.changes...)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	entries := file.withChanges(changes, nil)
	if hasDirFileConflict(entries, changes) {
		return errChangedSince
	}
	return u.log.logAndApply(logged, func() error { return file.replace(entries, file.HasTree) })
}

// undoRefs reverts the changed refs, except those whose old target git has pruned.
func (u *undoer) undoRefs(d *dirHistory, dir *dirHandle, objects *objectStore) error {
	items := d.changedItems(changeRef)
	if len(items) == 0 {
		return nil
	}
	refs, err := readRefsIn(dir, objects.hashSize)
	if err != nil {
		return err
	}
	reversals := map[string]reversal{}
	var hashes []string
	for _, t := range items {
		r := d.reverse(t, refs.values[t.name])
		reversals[t.name] = r
		hashes = append(hashes, refUpdate{old: r.from, new: r.to}.hashes()...)
	}
	// HEAD stays on a branch that the user has worked on since, and a new branch stays if they have switched to it.
	branch := strings.TrimPrefix(refs.values["HEAD"], symrefPrefix)
	head, headChanged := reversals["HEAD"]
	if headChanged && reversals[branch].blocked {
		reversals["HEAD"] = reversal{item: head.item, blocked: true}
	} else if head.blocked && reversals[branch].from != "" && reversals[branch].to == "" {
		reversals[branch] = reversal{item: item{changeRef, branch}, blocked: true}
	}
	found, err := objects.lookUp(hashes)
	if err != nil {
		return err
	}
	var updates []refUpdate
	var logged []change
	for _, t := range items {
		r := reversals[t.name]
		update := refUpdate{r.name, r.from, r.to, undoReflogLine(r, objects.hashSize)}
		var why error
		if slices.ContainsFunc(update.hashes(), func(hash string) bool { return found[hash].kind == "" }) {
			why = errPruned
			r.changes = nil
		} else if r.blocked {
			why = errChangedSince
		}
		if !isPseudoRef(r.name) {
			u.skip(d.current+"/"+r.name, why)
		}
		logged = append(logged, r.changes...)
		if len(r.changes) > 0 && r.from != r.to {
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

// undoReflogLine returns the reflog line for moving a branch or a detached HEAD back. It returns nil for any other
// change.
func undoReflogLine(r reversal, hashSize int) []string {
	hasReflog := r.name == "HEAD" || strings.HasPrefix(r.name, branchPrefix)
	if !hasReflog || !isHexHash(r.from, hashSize) || !isHexHash(r.to, hashSize) {
		return nil
	}
	now := time.Now()
	return []string{fmt.Sprintf("%s %s paddock <paddock@localhost> %d %s\tpaddock undo", r.from, r.to, now.Unix(), now.Format("-0700"))}
}
