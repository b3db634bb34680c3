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
func (e *entry) hasSameListing() bool {
	return e.extraStamp != 0 && listingStamp(e.userNow) == e.extraStamp
}

// listSides lists those sides of d that the scope of its entry, dir, requires.
func (p *pass) listSides(d *dirPair, dir *entry) (names listing, err error) {
	names.stamp = listingStamp(dir.userNow)
	switch {
	case d.lower == lowerUnseen:
		// The user's files here are never carried in.
	case dir.scope&scopeCopyTree != 0 && d.lower == lowerRemoved, dir.scope&scopeRecheck != 0:
		names.hasUser = true
	case dir.scope&scopeUserTree != 0:
		names.hasUser = names.stamp == 0 || names.stamp != dir.extraStamp
	}
	if names.hasUser {
		names.user, err = d.user.list()
	}
	respelled := addOtherSpellings(dir)
	if err == nil && (dir.scope&scopeCopyTree != 0 || respelled) {
		names.copy, err = d.copy.list()
	}
	// A name that comes from an event or from the copy may be another spelling of a name that the user has.
	if err == nil && !names.hasUser && (dir.dirty.hasScopedChild() || dir.lacksAny(names.copy)) {
		names.user, err = d.user.list()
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

// selectEntries returns the entries of d that need to be synced. known holds those that have a node in the base, and
// fresh those that do not.
func (p *pass) selectEntries(d *dirPair, dir *entry, names listing) (known, fresh []*entry) {
	inherited := dir.scope &^ scopeSelf
	isRespelled := listedOtherwise(names.copy)
	newEntry := func(n *node) *entry {
		e := &entry{
			node: n, parent: d, path: safefs.Join(d.path, n.name), scope: inherited, dirty: dir.dirty.child(n.name),
			recorded: n.state, inUserListing: true, respelledInCopy: isRespelled(n.name),
		}
		if e.dirty != nil {
			e.scope |= e.dirty.scope | scopeSelf
		}
		if names.hasUser {
			_, e.inUserListing = safefs.Find(names.user, n.name)
		}
		return e
	}
	newNames := map[string]bool{}
	if dir.dirty != nil {
		for name := range dir.dirty.children {
			if n := dir.child(name); n == nil {
				newNames[name] = true
			} else if inherited == 0 {
				known = append(known, newEntry(n))
			}
		}
	}
	if inherited != 0 {
		for _, n := range dir.children {
			if dir.dirty.child(n.name) != nil || !p.isUnchanged(d, n, inherited, names) {
				known = append(known, newEntry(n))
			}
		}
	}
	for _, name := range names.copy {
		if dir.child(name.Name) == nil {
			newNames[name.Name] = true
		}
	}
	userMayHaveAdded := inherited&scopeUserTree != 0 && d.lower != lowerUnseen
	sandboxRemovedLower := inherited&scopeCopyTree != 0 && d.lower == lowerRemoved
	if userMayHaveAdded || sandboxRemovedLower {
		for _, name := range names.user {
			if dir.child(name.Name) == nil && !p.needsNoNode(d, name) {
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
func (p *pass) isUnchanged(d *dirPair, n *node, s scope, names listing) bool {
	if n.has(flagDir) {
		// The only directory that can be skipped is a lent one that the sandbox has not written to.
		_, inCopy := safefs.Find(names.copy, n.name)
		return s&scopeBothTrees == scopeCopyTree && d.lower == lowerShown && n.copyStamp == 0 && !inCopy
	}
	switch {
	case s&scopeRecheck != 0:
		return false
	case n.extraStamp != 0:
		return false // A write to the copy was interrupted.
	case p.starting && n.has(flagStillOpen):
		return false
	case p.starting && n.has(flagHidden|flagAltered) && n.copyStamp == 0:
		return false // The secret's whiteout or substitute may have to be put back.
	case n.has(flagShowsThrough) && d.lower == lowerRemoved:
		return false
	case n.has(flagQuarantined) && n.copyStamp == 0:
		return false // A removal that was refused may be allowed once its directory has gone too.
	}
	if s&scopeUserTree != 0 {
		info, err := d.user.stat(n.name)
		if err != nil || stampOf(info) != n.userStamp {
			return false
		}
		// On a disk that ignores case, stat still finds a file that was renamed to another spelling.
		if _, listed := safefs.Find(names.user, n.name); names.hasUser && !listed && n.userStamp != 0 {
			return false
		}
	}
	if s&scopeCopyTree != 0 {
		info, err := d.copy.stat(n.name)
		return err == nil && stampOf(info) == n.copyStamp && !info.IsWhiteout() && !n.has(flagStillOpen)
	}
	return true
}
