package git

import (
	"maps"
	"slices"
)

// syncShallow merges the list of shallow commits, at which history is cut off. The sandbox may add a commit only if the
// user lacks its ancestors, since `git gc` would delete them. It may remove a commit only if the ancestors have landed.
func (p *gitDirPair) syncShallow() error {
	if p.isLinked() {
		return nil
	}
	base := p.record.get(tableUserFiles, "shallow")
	ours, ourErr := p.user.readText("shallow", maxConfigSize)
	theirs, theirErr := p.copy.readText("shallow", maxConfigSize)
	if err := pickError(ourErr, theirErr); err != nil {
		return err
	}
	if p.dropping {
		base = theirs
	}
	merged := mergeLines(base, theirs, ours)
	if ours != base && merged != theirs {
		if err := pickError(p.provideObjects(nil), swapFile(p.copy.dirHandle, "shallow", fileIfAny(theirs), fileIfAny(merged))); err != nil {
			return err
		}
		p.result.Changed = true
	}
	p.record.set(tableUserFiles, "shallow", ours)
	if !p.Land || maps.Equal(lineSet(merged), lineSet(ours)) {
		return nil
	}
	valid, err := p.safeShallowList(ours, merged)
	if err != nil || maps.Equal(lineSet(valid), lineSet(ours)) {
		return err
	}
	if err := p.landFile("shallow", fileIfAny(ours), fileIfAny(valid)); err != nil {
		return err
	}
	p.record.set(tableUserFiles, "shallow", valid)
	p.result.Changed = true
	return nil
}

// safeShallowList returns the list of shallow commits that is closest to wanted, and can safely replace the user's list
// ours.
func (p *gitDirPair) safeShallowList(ours, wanted string) (string, error) {
	if err := p.landObjects(); err != nil {
		return "", err
	}
	inOurs, inWanted := lineSet(ours), lineSet(wanted)
	added := slices.DeleteFunc(sortedKeys(inWanted), func(hash string) bool { return inOurs[hash] || !isHexHash(hash, p.hashSize()) })
	removed := slices.DeleteFunc(splitLines(ours), func(hash string) bool { return inWanted[hash] })
	objects := p.userObjects()
	found, err := objects.lookUp(added)
	if err != nil {
		return "", err
	}
	added = slices.DeleteFunc(added, func(hash string) bool { return found[hash].kind != "commit" })
	whole := objects.connected(added, nil)
	added = slices.DeleteFunc(added, func(hash string) bool { return whole[hash] })

	longest := ours + joinLines(added)
	shortest := mergeLines(joinLines(removed), longest, "")
	trial, err := objects.withShallow(shortest)
	if err != nil {
		return "", err
	}
	if len(trial.connected(removed, nil)) < len(removed) {
		return longest, nil
	}
	return shortest, nil
}
