package git

import (
	"maps"
	"slices"
)

// syncShallow merges the list of commits at which history is cut off. The sandbox can cut it only where the user
// lacks the rest, since `git gc` would throw that away, and can join it only where the rest has landed.
func (p *pair) syncShallow() error {
	if p.linked() {
		return nil
	}
	base := p.record.get(tableUserFiles, "shallow")
	ours, ourErr := p.user.text("shallow", maxConfigSize)
	theirs, theirErr := p.copy.text("shallow", maxConfigSize)
	if err := firstError(ourErr, theirErr); err != nil {
		return err
	}
	if p.dropping {
		base = theirs
	}
	merged := mergeLines(base, theirs, ours)
	if ours != base && merged != theirs {
		if err := firstError(p.supply(nil), swapFile(p.copy.folder, "shallow", fileIfAny(theirs), fileIfAny(merged))); err != nil {
			return err
		}
		p.result.Changed = true
	}
	p.record.set(tableUserFiles, "shallow", ours)
	if !p.Land || maps.Equal(lineSet(merged), lineSet(ours)) {
		return nil
	}
	sound, err := p.soundShallow(ours, merged)
	if err != nil || maps.Equal(lineSet(sound), lineSet(ours)) {
		return err
	}
	if err := p.landFile("shallow", fileIfAny(ours), fileIfAny(sound)); err != nil {
		return err
	}
	p.record.set(tableUserFiles, "shallow", sound)
	p.result.Changed = true
	return nil
}

// soundShallow returns as much of the wanted list of shallow commits as may take the place of ours.
func (p *pair) soundShallow(ours, wanted string) (string, error) {
	if err := p.landObjects(); err != nil {
		return "", err
	}
	inOurs, inWanted := lineSet(ours), lineSet(wanted)
	added := slices.DeleteFunc(sortedKeys(inWanted), func(hash string) bool { return inOurs[hash] || !isHexHash(hash, p.hashSize()) })
	removed := slices.DeleteFunc(splitLines(ours), func(hash string) bool { return inWanted[hash] })
	objects := p.objects()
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
