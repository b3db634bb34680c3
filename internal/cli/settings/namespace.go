package settings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Namespace is a group of sandboxes, and the settings that they share.
type Namespace struct {
	Name string `json:"name"`
	// Kinds lists where the namespace is defined, from the lowest precedence to the highest. It is empty if the
	// namespace was deleted while it still had sandboxes.
	Kinds     []Kind    `json:"kinds"`
	Settings  []Setting `json:"settings"`
	Sandboxes []Member  `json:"sandboxes"`
	// Problem is the error, if the stored definition cannot be read.
	Problem string `json:"problem,omitempty"`
}

// A Setting is one entry of a namespace.
type Setting struct {
	Key  modfile.Key `json:"key"`
	Args []string    `json:"args"`
	From string      `json:"from"`
}

// A Member is a sandbox in a namespace.
type Member struct {
	Name      string `json:"name"`
	Workspace string `json:"workspace"`
	// Problem is the error, if the sandbox's record cannot be read.
	Problem string `json:"problem,omitempty"`
}

// Namespaces lists the namespaces by name, with the default one first.
func (m Manager) Namespaces() ([]*Namespace, error) {
	files, err := m.configFiles()
	if err != nil {
		return nil, err
	}
	found, err := listDefinitions(m.Store.Namespaces(), files, namespacesOf)
	var all []*Namespace
	findOrAdd := func(name string) *Namespace {
		if i := slices.IndexFunc(all, func(n *Namespace) bool { return n.Name == name }); i >= 0 {
			return all[i]
		}
		all = append(all, &Namespace{Name: name, Kinds: []Kind{}, Settings: []Setting{}, Sandboxes: []Member{}})
		return all[len(all)-1]
	}
	findOrAdd(store.DefaultNamespace).Kinds = []Kind{BuiltIn}
	for _, d := range found {
		n := findOrAdd(d.Name)
		n.Kinds = append(n.Kinds, d.kind)
		if d.err != nil {
			n.Problem = d.err.Error()
		}
		for _, e := range d.Entries {
			n.Settings = append(n.Settings, Setting{Key: e.Key, Args: append([]string{}, e.Args...), From: e.Pos.String()})
		}
	}
	for _, id := range m.Store.SandboxIDs() {
		box, err := m.Store.Find(id)
		member := Member{Name: id.String(), Workspace: string(box.Record.Workspace)}
		if err != nil {
			member.Problem = err.Error()
		}
		n := findOrAdd(id.Namespace)
		n.Sandboxes = append(n.Sandboxes, member)
	}
	slices.SortFunc(all[1:], func(a, b *Namespace) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

// Namespace returns the namespace with the given name.
func (m Manager) Namespace(name string) (*Namespace, error) {
	all, err := m.Namespaces()
	if err != nil {
		return nil, err
	}
	var known []string
	for _, n := range all {
		if n.Name == name {
			return n, nil
		}
		known = append(known, n.Name)
	}
	return nil, notFoundError("namespace", name, known)
}

// CreateNamespace stores an empty namespace. If the namespace exists already, it is left unchanged.
func (m Manager) CreateNamespace(name string) error {
	existed := name == store.DefaultNamespace
	if !existed {
		err := m.Store.Namespaces().Update(name, func(d *store.Definition, exists bool) error {
			existed = exists
			if !exists {
				d.Block = modfile.Block{Name: name, Pos: modfile.Pos{File: "paddock namespace create"}}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if existed {
		m.notifyf("the namespace %s exists already", name)
		return nil
	}
	m.propagate(storedChange("create", "namespace", name))
	m.notifyf("created the namespace %s; -s %s/NAME puts a sandbox in it", name, name)
	return nil
}

// DeleteNamespace deletes a stored namespace, but never its sandboxes. If it has any, force must be set.
func (m Manager) DeleteNamespace(name string, force bool) error {
	if err := m.requireStored("namespace", name, m.Store.Namespaces(), namespacesOf); err != nil {
		return err
	}
	var members []string
	for _, id := range m.Store.SandboxIDs() {
		if id.Namespace == name {
			members = append(members, id.String())
		}
	}
	if len(members) > 0 && !force {
		return msg.WithHint(fmt.Errorf("the namespace %s has sandboxes: %s", name, msg.Clip(strings.Join(members, ", "))),
			"add --force to delete its settings anyway; the sandboxes and their homes are kept")
	}
	if err := m.Store.Namespaces().Delete(name); err != nil {
		return err
	}
	done := "deleted the stored namespace " + name
	if len(members) > 0 && name != store.DefaultNamespace {
		done += "; its sandboxes are kept, and need a namespace of that name to start"
	}
	m.propagate(storedChange("delete", "namespace", name))
	m.notifyf("%s", done)
	return nil
}
