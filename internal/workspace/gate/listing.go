package gate

import (
	"maps"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A listing is what a pass knows of the names in a place.
type listing struct {
	user, copy []safefs.Entry
	// hasUser says that user was read. Otherwise the base has all those names that matter.
	hasUser bool
	stamp   stamp
}

// read lists the sides that must be.
func (p *pass) read(d *place, dir *entry) (names listing, err error) {
	names.stamp = listingStamp(dir.userNow)
	current := names.stamp != 0 && names.stamp == dir.listed
	switch {
	case dir.scope&copyTree != 0 && d.lower == lowerRemoved, dir.scope&verdicts != 0:
		names.hasUser = true
	case dir.scope&userTree != 0:
		names.hasUser = !current
	}
	if names.hasUser && d.lower != lowerUnseen {
		names.user, err = d.user.list()
	}
	names.hasUser = names.hasUser && d.lower != lowerUnseen
	respelt := addOtherSpellings(dir)
	if err == nil && (dir.scope&copyTree != 0 || respelt) {
		names.copy, err = d.copy.list()
	}
	// A name from anywhere but the user's own listing may be another spelling of one that they have.
	if err == nil && !names.hasUser && (dir.todo.namesFiles() || dir.lacksAny(names.copy)) {
		names.user, err = d.user.list()
		names.hasUser = true
	}
	return names, err
}

func (t *todo) namesFiles() bool {
	if t == nil {
		return false
	}
	for _, child := range t.children {
		if child.scope != 0 {
			return true
		}
	}
	return false
}

// lacksAny reports whether one of the names has no child that the user had.
func (n *node) lacksAny(names []safefs.Entry) bool {
	return slices.ContainsFunc(names, func(name safefs.Entry) bool {
		child := n.child(name.Name)
		return child == nil || child.user == 0
	})
}

// entries returns those that need a closer look: with a node, and without.
func (p *pass) entries(d *place, dir *entry, names listing) (known, fresh []*entry) {
	inherited := dir.scope &^ itself
	copyListsOther := listedOtherwise(names.copy)
	add := func(to []*entry, n *node) []*entry {
		e := &entry{node: n, in: d, path: safefs.Join(d.path, n.name), scope: inherited, todo: dir.todo.child(n.name), recorded: n.state, userLists: true}
		if e.todo != nil {
			e.scope |= e.todo.scope | itself
		}
		e.copyListsOther = copyListsOther(n.name)
		if names.hasUser {
			_, e.userLists = safefs.Find(names.user, n.name)
		}
		return append(to, e)
	}
	extra := map[string]bool{}
	if dir.todo != nil {
		for name := range dir.todo.children {
			if n := dir.child(name); n == nil {
				extra[name] = true
			} else if inherited == 0 {
				known = add(known, n)
			}
		}
	}
	if inherited != 0 {
		for _, n := range dir.children {
			if dir.todo.child(n.name) != nil || !p.isUnchanged(d, n, inherited, names) {
				known = add(known, n)
			}
		}
	}
	for _, name := range names.copy {
		if dir.child(name.Name) == nil {
			extra[name.Name] = true
		}
	}
	if inherited&userTree != 0 && d.lower != lowerUnseen || inherited&copyTree != 0 && d.lower == lowerRemoved {
		for _, name := range names.user {
			if dir.child(name.Name) == nil && !p.needsNoNode(d, name) {
				extra[name.Name] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		fresh = add(fresh, &node{name: name})
	}
	return known, fresh
}

// isUnchanged is the quick way past a node. A warm start takes it for nearly every file, with one call to the kernel.
func (p *pass) isUnchanged(d *place, n *node, s scope, names listing) bool {
	if n.has(isDir) {
		_, inCopy := safefs.Find(names.copy, n.name)
		return s&bothTrees == copyTree && d.lower == lowerShown && n.copy == 0 && !inCopy
	}
	if s&verdicts != 0 || n.listed != 0 || p.starting && (n.has(unclosed) || n.has(hidden|altered) && n.copy == 0) || n.has(showsThrough) && d.lower == lowerRemoved {
		return false
	}
	if n.has(quarantined) && n.copy == 0 {
		return false // a removal that was refused may be allowed once its directory has gone too
	}
	if s&userTree != 0 {
		info, err := d.user.stat(n.name)
		if err != nil || stampOf(info) != n.user {
			return false
		}
		if _, listed := safefs.Find(names.user, n.name); names.hasUser && !listed && n.user != 0 {
			return false
		}
	}
	if s&copyTree != 0 {
		info, err := d.copy.stat(n.name)
		return err == nil && stampOf(info) == n.copy && !info.IsWhiteout() && !n.has(unclosed)
	}
	return true
}
