package gate

import (
	"maps"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A listing holds the names that a pass has read from the two sides of a directory.
type listing struct {
	user, copy []safefs.Entry
	// hasUser says that the user's side was listed. If it was not, the base has all of that side's names that matter.
	hasUser bool
	// stamp is the listingStamp of the user's side, taken before it was listed.
	stamp stamp
}

// hasSameListing reports whether the user's directory is known to have the same names as when it was last listed.
func (e *pathEntry) hasSameListing() bool {
	return e.extraStamp != 0 && listingStamp(e.userNow) == e.extraStamp
}

// listSides lists those sides of pair that the scope of its entry, dir, requires.
func (p *pass) listSides(pair *dirPair, dir *pathEntry) (names listing, err error) {
	names.stamp = listingStamp(dir.userNow)
	switch {
	case pair.lower == lowerUnseen:
		// The user's files here are never carried in.
	case dir.scope&scopeCopyTree != 0 && pair.lower == lowerRemoved, dir.scope&scopeRecheck != 0:
		names.hasUser = true
	case dir.scope&scopeUserTree != 0:
		names.hasUser = names.stamp == 0 || names.stamp != dir.extraStamp
	}
	if names.hasUser {
		names.user, err = pair.user.list()
	}
	respelled := addOtherSpellings(dir)
	if err == nil && (dir.scope&scopeCopyTree != 0 || respelled) {
		names.copy, err = pair.copy.list()
	}
	// A name that comes from an event or from the copy may be another spelling of a name that the user has.
	if err == nil && !names.hasUser && (dir.dirty.hasScopedChild() || dir.lacksAny(names.copy)) {
		names.user, err = pair.user.list()
		names.hasUser = true
	}
	return names, err
}

// lacksAny reports whether any of the names is one that the user did not have in this directory, according to the base.
func (n *node) lacksAny(names []safefs.Entry) bool {
	return slices.ContainsFunc(names, func(name safefs.Entry) bool {
		child := n.child(name.Name)
		return child == nil || child.userStamp == 0
	})
}

// selectEntries returns the entries of pair that need to be synced. known holds those that have a node in the base, and
// fresh those that do not.
func (p *pass) selectEntries(pair *dirPair, dir *pathEntry, names listing) (known, fresh []*pathEntry) {
	inherited := dir.scope &^ scopeSelf
	isRespelled := listedOtherwise(names.copy)
	newEntry := func(baseNode *node) *pathEntry {
		entry := &pathEntry{
			node: baseNode, parent: pair, path: safefs.Join(pair.path, baseNode.name), scope: inherited, dirty: dir.dirty.child(baseNode.name),
			recorded: baseNode.state, inUserListing: true, respelledInCopy: isRespelled(baseNode.name),
		}
		if entry.dirty != nil {
			entry.scope |= entry.dirty.scope | scopeSelf
		}
		if names.hasUser {
			_, entry.inUserListing = safefs.Find(names.user, baseNode.name)
		}
		return entry
	}
	newNames := map[string]bool{}
	if dir.dirty != nil {
		for name := range dir.dirty.children {
			if baseNode := dir.child(name); baseNode == nil {
				newNames[name] = true
			} else if inherited == 0 {
				known = append(known, newEntry(baseNode))
			}
		}
	}
	if inherited != 0 {
		for _, baseNode := range dir.children {
			if dir.dirty.child(baseNode.name) != nil || !p.isUnchanged(pair, baseNode, inherited, names) {
				known = append(known, newEntry(baseNode))
			}
		}
	}
	for _, name := range names.copy {
		if dir.child(name.Name) == nil {
			newNames[name.Name] = true
		}
	}
	userMayHaveAdded := inherited&scopeUserTree != 0 && pair.lower != lowerUnseen
	sandboxRemovedLower := inherited&scopeCopyTree != 0 && pair.lower == lowerRemoved
	if userMayHaveAdded || sandboxRemovedLower {
		for _, name := range names.user {
			if dir.child(name.Name) == nil && !p.needsNoNode(pair, name) {
				newNames[name.Name] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(newNames)) {
		fresh = append(fresh, newEntry(&node{name: name}))
	}
	return known, fresh
}

// isUnchanged reports whether a node can be skipped. This is the fast path: when a sandbox starts on an existing copy,
// nearly every file ends here, after one system call.
func (p *pass) isUnchanged(pair *dirPair, known *node, what scope, names listing) bool {
	if known.has(flagDir) {
		// The only directory that can be skipped is a lent one that the sandbox has not written to.
		_, inCopy := safefs.Find(names.copy, known.name)
		return what&scopeBothTrees == scopeCopyTree && pair.lower == lowerShown && known.copyStamp == 0 && !inCopy
	}
	switch {
	case what&scopeRecheck != 0:
		return false
	case known.extraStamp != 0:
		return false // A write to the copy was interrupted.
	case p.starting && known.has(flagStillOpen):
		return false
	case p.starting && known.has(flagHidden|flagAltered) && known.copyStamp == 0:
		return false // The secret's whiteout or substitute may have to be put back.
	case known.has(flagShowsThrough) && pair.lower == lowerRemoved:
		return false
	case known.has(flagQuarantined) && known.copyStamp == 0:
		return false // A removal that was refused may be allowed once its directory has gone too.
	}
	if what&scopeUserTree != 0 {
		info, err := pair.user.stat(known.name)
		if err != nil || stampOf(info) != known.userStamp {
			return false
		}
		// On a disk that ignores case, stat still finds a file that was renamed to another spelling.
		if _, listed := safefs.Find(names.user, known.name); names.hasUser && !listed && known.userStamp != 0 {
			return false
		}
	}
	if what&scopeCopyTree != 0 {
		info, err := pair.copy.stat(known.name)
		return err == nil && stampOf(info) == known.copyStamp && !info.IsWhiteout() && !known.has(flagStillOpen)
	}
	return true
}
