package gate

import "strings"

// A scope says what a pass looks at for a path.
type scope uint8

const (
	// scopeSelf covers both sides of the path itself.
	scopeSelf scope = 1 << iota
	// scopeUserTree and scopeCopyTree cover everything that one side has below the path.
	scopeUserTree
	scopeCopyTree
	// scopeRecheck decides again what is a secret and what is refused, even for files that have not changed.
	scopeRecheck

	scopeBothTrees = scopeUserTree | scopeCopyTree
)

// A dirtyTree is the tree of paths that a pass must look at, each with its scope.
type dirtyTree struct {
	scope    scope
	children map[string]*dirtyTree
}

// add widens the scope of a path below t by what.
func (t *dirtyTree) add(path string, what scope) {
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		t = t.ensureChild(name)
	}
	t.scope |= what
}

func (t *dirtyTree) ensureChild(name string) *dirtyTree {
	if t.children == nil {
		t.children = map[string]*dirtyTree{}
	}
	if t.children[name] == nil {
		t.children[name] = &dirtyTree{}
	}
	return t.children[name]
}

// addTree merges other, whose root is at path, into t.
func (t *dirtyTree) addTree(path string, other *dirtyTree) {
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		t = t.ensureChild(name)
	}
	t.scope |= other.scope
	for name, child := range other.children {
		t.addTree(name, child)
	}
}

func (t *dirtyTree) isEmpty() bool { return t == nil || t.scope == 0 && len(t.children) == 0 }

// child returns the work at or below the given name, or nil if there is none. t may be nil.
func (t *dirtyTree) child(name string) *dirtyTree {
	if t == nil {
		return nil
	}
	return t.children[name]
}

// hasScopedChild reports whether a direct child of t is itself scheduled, and not only on the way to another path.
func (t *dirtyTree) hasScopedChild() bool {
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
