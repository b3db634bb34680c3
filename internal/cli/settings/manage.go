// Package settings shows and changes what the user has saved: a sandbox's own rules, policies, namespaces and keys.
//
// Start with a Manager. The types that it returns are also the JSON of the verbs, so their fields are only added to.
package settings

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxReloads bounds the sandboxes that are told of a change at one time.
const maxReloads = 64

// A Manager acts for the user.
type Manager struct {
	Host  host.Host
	Store store.Store
	// Request says where the user is, and which sandbox and profile they mean.
	Request config.Request
	// Notify shows the user one escaped line.
	Notify func(string)
}

func (m Manager) say(format string, args ...any) { m.Notify(msg.Escape(fmt.Sprintf(format, args...))) }

// A change is a saved edit of what sandboxes may do.
type change struct {
	// box is the one sandbox that it concerns, or nil if it may concern any.
	box *store.Sandbox
	// events say what was done, and to which layer. A refreshed blocklist has none.
	events []audit.Event
	// openConfirmed says that the user has just agreed to an open rule.
	openConfirmed bool
}

// changeOf describes what was done to a stored policy or namespace.
func changeOf(action, what, name string) change {
	return change{events: []audit.Event{audit.RuleChange(action, "", what+" "+name)}}
}

// changed is where every edit of rules, policies, blocklists or namespaces ends.
func (m Manager) changed(c change) {
	var boxes []store.Sandbox
	if c.box != nil {
		boxes = append(boxes, *c.box)
	} else {
		boxes, _ = m.Store.Sandboxes() // one that cannot be opened cannot start either
	}
	for _, box := range boxes {
		events := slices.DeleteFunc(slices.Clone(c.events), func(e audit.Event) bool {
			name, isNamespace := strings.CutPrefix(e.Layer, "namespace ")
			return isNamespace && name != box.ID.Namespace
		})
		if len(events) == 0 {
			continue
		}
		if err := audit.Append(box.Dir, events...); err != nil {
			m.say("the change is saved, but is not in the log of %s: %v", box.ID, err)
		}
	}
	m.reload(boxes, c.openConfirmed)
}

// reload has those that run follow the saved rules, all at once, and tells of each that could not.
func (m Manager) reload(boxes []store.Sandbox, openConfirmed bool) {
	notes := make([][]string, len(boxes))
	var all errgroup.Group
	all.SetLimit(maxReloads)
	for i, box := range boxes {
		all.Go(func() error {
			note := func(line string) { notes[i] = append(notes[i], line) }
			if err := (supervisor.Client{Store: m.Store, Box: box, Notify: note}).Reload(openConfirmed); err != nil {
				note(msg.Escape(fmt.Sprintf("the sandbox %s is running, and could not follow this change: %v", box.ID, err)) +
					"\n  mend that, or stop it with paddock down " + box.ID.String())
			}
			return nil
		})
	}
	_ = all.Wait()
	for _, line := range slices.Concat(notes...) {
		m.Notify(line)
	}
}

func (m Manager) load() (*config.Config, error) { return config.Load(m.Host, m.Store, m.Request) }

// guardedHost distrusts the workspace, if the user is in one.
func (m Manager) guardedHost() host.Host {
	h := m.Host
	h.Untrusted = []string{m.Store.State}
	if who, err := config.Identify(h, m.Store, m.Request.Dir, m.Request.Sandbox); err == nil {
		h.Untrusted = slices.Concat(h.Untrusted, []string{who.Workspace.Root}, who.Workspace.GitDirs)
	}
	return h
}

// inSandbox reports whether there is a sandbox to speak of: there is none in the home directory, for one.
func (m Manager) inSandbox() bool {
	_, err := config.Identify(m.Host, m.Store, m.Request.Dir, "")
	return err == nil || m.Request.Sandbox != ""
}

// files returns the config files that count here, lowest first.
func (m Manager) files() ([]*config.File, error) {
	if !m.inSandbox() {
		return m.ownFile()
	}
	c, err := m.load()
	if err != nil {
		return nil, err
	}
	return c.Files, nil
}

// ownFile returns the user's file, if there is one.
func (m Manager) ownFile() ([]*config.File, error) {
	path := filepath.Join(m.Store.Config, config.FileName)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	f, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return []*config.File{f}, nil
}

// Kind says where a policy or a namespace is kept.
type Kind string

// The kinds.
const (
	BuiltIn Kind = "built-in"
	Stored  Kind = "stored"
	User    Kind = "user"
	Project Kind = "project"
)

// A definition is a policy or a namespace from anywhere.
type definition struct {
	modfile.Block
	kind Kind
	// err says why a stored one cannot be read.
	err error
}

// definitions lists those on a shelf, and then those in the files.
func definitions(shelf store.Shelf, files []*config.File, blocks func(*config.File) []modfile.Block) ([]definition, error) {
	names, err := shelf.Names()
	var all []definition
	for _, name := range names {
		d, err := shelf.Get(name)
		d.Name = name
		all = append(all, definition{d.Block, Stored, err})
	}
	for _, f := range files {
		kind := User
		if f.Project {
			kind = Project
		}
		for _, block := range blocks(f) {
			all = append(all, definition{Block: block, kind: kind})
		}
	}
	return all, err
}

func policiesOf(f *config.File) []modfile.Block   { return f.Policies }
func namespacesOf(f *config.File) []modfile.Block { return f.Namespaces }

func unknown(what, name string, known []string) error {
	next := "paddock " + what + " list shows them"
	if near := msg.Nearest(name, known); near != "" {
		next = "did you mean " + near + "?"
	}
	return msg.WithHint(fmt.Errorf("there is no %s %s", what, msg.Clip(name)), next)
}

// checkStored says why there is nothing of that name on the shelf to delete.
func (m Manager) checkStored(what, name string, shelf store.Shelf, blocks func(*config.File) []modfile.Block) error {
	names, err := shelf.Names()
	if err != nil || slices.Contains(names, name) {
		return err
	}
	if name == store.DefaultNamespace {
		return msg.WithHint(fmt.Errorf("the %s %s is paddock's own", what, name), "paddock "+what+" list shows which are stored")
	}
	files, _ := m.files() // they only make the message better
	for _, f := range files {
		for _, block := range blocks(f) {
			if block.Name == name {
				return msg.WithHint(fmt.Errorf("the %s %s is not stored: it is written at %s", what, name, block.Pos), "take it out of that file")
			}
		}
	}
	return unknown(what, name, names)
}
