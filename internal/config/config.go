// Package config turns what was asked for into a Spec.
//
// Every source, be it a file, a namespace or the command line, is a list of modfile entries. Load
// gathers them, lowest first, and Config.Spec applies each through the one table in settings.go.
// So there is a single merge: lists append, and the last of a single value wins.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/modfile"
	"github.com/paddock-sandbox/paddock/internal/policy"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// Request is what the command line adds to the files.
type Request struct {
	// Dir is the directory that the user is in.
	Dir string
	// Sandbox is NAME or NAMESPACE/NAME, or empty for the directory's own.
	Sandbox string
	Profile string
	Flags   []Flag
}

// The layers that have a fixed name.
const (
	LayerAgent   = "agent"
	LayerUser    = "user"
	LayerProject = "project"
	LayerEdits   = "paddock net"
	LayerFlags   = "flags"
)

// A Setting is an entry and where it came from.
type Setting struct {
	modfile.Entry
	Layer string
	// dir is where a relative path starts.
	dir string
	// fromProject holds for all that a repository says, whichever layer it is in.
	fromProject bool
	// content is the file that the entry pulls in, read once so that what is trusted is what is used.
	content string
}

// Config is all the settings of one sandbox.
type Config struct {
	Identity
	// Settings are in order, lowest first.
	Settings []Setting
	// Files lists the config files that were read.
	Files []*File
	// Notices are for the user, and are escaped.
	Notices []string

	host  host.Host
	store store.Store
}

// Load reads the settings. It asks for no trust: see Untrusted.
func Load(h host.Host, st store.Store, r Request) (*Config, error) {
	who, err := Identify(h, st, r.Dir, r.Sandbox)
	if err != nil {
		return nil, err
	}
	c := &Config{Identity: who, host: h, store: st}
	c.host.Untrusted = append([]string{who.Workspace.Root, st.State}, who.Workspace.GitDirs...)
	if err := c.readFiles(r.Profile); err != nil {
		return nil, err
	}
	c.addFiles(false)
	if err := c.addNamespace(); err != nil {
		return nil, err
	}
	c.addFiles(true)
	c.add(who.Rules, Setting{Layer: LayerEdits})
	for _, flag := range r.Flags {
		entry, err := flag.entry(h, r.Dir)
		if err != nil {
			return nil, err
		}
		c.add([]modfile.Entry{entry}, Setting{Layer: LayerFlags, dir: r.Dir})
	}
	return c, nil
}

func (c *Config) add(entries []modfile.Entry, from Setting) {
	for _, from.Entry = range entries {
		c.Settings = append(c.Settings, from)
	}
}

func (c *Config) addFiles(project bool) {
	for _, f := range c.Files {
		if f.Project == project {
			layer := map[bool]string{false: LayerUser, true: LayerProject}[project]
			c.Settings = append(c.Settings, f.settings(f.Sandbox, layer)...)
		}
	}
}

// addNamespace lays the blocks that the files have for the sandbox's namespace over the stored one.
func (c *Config) addNamespace() error {
	name := c.ID.Namespace
	layer := "namespace " + name
	stored, err := c.store.Namespaces().Get(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	known := err == nil || name == store.DefaultNamespace
	c.add(stored.Entries, Setting{Layer: layer, dir: string(stored.Dir)})
	for _, f := range c.Files {
		if i := slices.IndexFunc(f.Namespaces, func(b modfile.Block) bool { return b.Name == name }); i >= 0 {
			c.Settings, known = append(c.Settings, f.settings(f.Namespaces[i], layer)...), true
		}
	}
	if !known {
		return hint.With(fmt.Errorf("there is no namespace %s", name), "make it with paddock namespace create "+name+", or paddock apply -f FILE")
	}
	return nil
}

// Effective returns the settings without those that a later one replaces.
func (c *Config) Effective() []Setting {
	var kept []Setting
	for i, s := range c.Settings {
		replaces := func(later Setting) bool {
			return later.Key == s.Key && (handlerOf(s.Key).single || s.Key == modfile.Env && later.Args[0] == s.Args[0])
		}
		if !handlerOf(s.Key).single && s.Key != modfile.Env || !slices.ContainsFunc(c.Settings[i+1:], replaces) {
			kept = append(kept, s)
		}
	}
	return kept
}

// Defaults returns the values that hold because nothing sets them.
func (c *Config) Defaults() []Setting {
	var defaults []Setting
	for _, e := range []modfile.Entry{
		{Key: modfile.Wall, Args: []string{"native"}},
		{Key: modfile.Level, Args: []string{string(spec.Standard)}},
		{Key: modfile.GitMode, Args: []string{string(spec.GitGuarded)}},
		{Key: modfile.Use, Args: []string{policy.Default().Name}},
	} {
		if _, set := c.last(e.Key); !set {
			e.Pos.File = "default"
			defaults = append(defaults, Setting{Entry: e, Layer: e.Pos.File})
		}
	}
	return defaults
}

// Origin says where the setting came from.
func (s Setting) Origin() string {
	if s.Pos.Line == 0 {
		return s.Pos.File
	}
	return s.Pos.String() + " (" + s.Layer + ")"
}

// last returns the setting of a key that counts.
func (c *Config) last(key modfile.Key) (Setting, bool) {
	for _, s := range slices.Backward(c.Settings) {
		if s.Key == key {
			return s, true
		}
	}
	return Setting{}, false
}

// Identity says which sandbox is meant.
type Identity struct {
	ID        store.ID
	Workspace workspace.Workspace
	// Exists is false until the sandbox is first used.
	Exists bool
	// Rules holds the edits of `paddock net`.
	Rules   []modfile.Entry
	primary bool
}

// Open opens the sandbox, and makes it on first use.
func (i Identity) Open(st store.Store) (store.Sandbox, error) {
	return st.Sandbox(i.ID, i.Workspace.Root, i.primary)
}

// Identify finds the sandbox of that name, or with none the one of the workspace around dir.
// A named sandbox keeps the workspace that it was made for.
func Identify(h host.Host, st store.Store, dir, name string) (Identity, error) {
	here, hereErr := workspace.Find(h, dir)
	if name == "" {
		if hereErr != nil {
			return Identity{}, hereErr
		}
		return primary(st, here)
	}
	id, err := store.ParseID(name)
	if err != nil {
		return Identity{}, err
	}
	box, err := st.Find(id)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{ID: id, Workspace: here}, hereErr
	} else if err != nil {
		return Identity{}, err
	}
	if root := string(box.Record.Workspace); hereErr != nil || here.Root != root {
		if here, err = workspace.Find(h, root); err != nil || here.Root != root {
			return Identity{}, hint.With(fmt.Errorf("the sandbox %s was made for %s, which is no workspace now", id, text.Escape(root)),
				"put that directory back, or choose another name")
		}
	}
	return existing(box, here), nil
}

func existing(box store.Sandbox, ws workspace.Workspace) Identity {
	return Identity{ID: box.ID, Workspace: ws, Exists: true, Rules: box.Record.Rules, primary: box.Record.Primary}
}

// primary finds a workspace's own sandbox. The name in its file counts only when the sandbox is made,
// and only if it is free, so an edit loses no home and no repository can claim another's.
func primary(st store.Store, ws workspace.Workspace) (Identity, error) {
	fresh := Identity{ID: store.ID{Namespace: store.DefaultNamespace, Name: store.NameFor(ws.Root)}, Workspace: ws, primary: true}
	if box, err := st.Find(fresh.ID); !errors.Is(err, fs.ErrNotExist) {
		return existing(box, ws), err
	}
	ours := func(box store.Sandbox) bool { return box.Record.Primary && string(box.Record.Workspace) == ws.Root }
	wanted := fresh.ID
	// A file that cannot be read is reported by Load.
	if f, err := readProject(ws.Root, ""); err == nil && f != nil && f.Sandbox.Name != "" {
		wanted.Name = f.Sandbox.Name
	}
	box, err := st.Find(wanted)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		fresh.ID = wanted
	case err != nil:
		return Identity{}, err
	case ours(box):
		return existing(box, ws), nil
	}
	all, _ := st.Sandboxes()
	if i := slices.IndexFunc(all, ours); i >= 0 {
		return existing(all[i], ws), nil
	}
	return fresh, nil
}
