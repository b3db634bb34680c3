package gate

import "strings"

// A scope says what a pass looks at.
type scope uint8

const (
	// itself is both sides of the path.
	itself scope = 1 << iota
	// userTree and copyTree are all that one side has below the path.
	userTree
	copyTree
	// verdicts has secrets and quarantines decided again, even where no file has changed.
	verdicts

	bothTrees = userTree | copyTree
)

// A todo is the tree of the paths that a pass must look at.
type todo struct {
	scope    scope
	children map[string]*todo
}

func (t *todo) add(path string, s scope) {
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		t = t.make(name)
	}
	t.scope |= s
}

func (t *todo) make(name string) *todo {
	if t.children == nil {
		t.children = map[string]*todo{}
	}
	if t.children[name] == nil {
		t.children[name] = &todo{}
	}
	return t.children[name]
}

// addTree adds all of other, which starts at path.
func (t *todo) addTree(path string, other *todo) {
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		t = t.make(name)
	}
	t.scope |= other.scope
	for name, child := range other.children {
		t.addTree(name, child)
	}
}

func (t *todo) isEmpty() bool { return t == nil || t.scope == 0 && len(t.children) == 0 }

// child returns nil if there is nothing to do at or below that name, also for a nil t.
func (t *todo) child(name string) *todo {
	if t == nil {
		return nil
	}
	return t.children[name]
}
