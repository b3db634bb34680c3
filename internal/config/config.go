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

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Request is what the command line adds to the files.
type Request struct {
	// Dir is the directory that the user is in.
	Dir string
	// Sandbox is NAME or NAMESPACE/NAME, or empty for the directory's own.
	Sandbox string
	Profile string
	// Flags were given in Dir, and lie over those that are Kept from elsewhere.
	Flags []Flag
	Kept  []store.Flag
	Given Given
}

// The layers that have a fixed name.
const (
	LayerAgent    = "agent"
	LayerUser     = "user"
	LayerProject  = "project"
	LayerEdits    = "paddock net"
	LayerForwards = "paddock forward"
	LayerEnviron  = "environment"
	LayerFlags    = "flags"
)

// A Setting is an entry and where it came from.
type Setting struct {
	modfile.Entry
	Layer string
	// dir is where a relative path starts.
	dir string
	// fromProject holds for all that a repository says, whichever layer it is in.
	fromProject bool
	// part is that of its file.
	part part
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

	host    host.Host
	store   store.Store
	profile string
	given   Given
	// parts are where files were looked for.
	parts []part
	// started is set where the files are those of a sandbox that runs.
	started bool
}

// Load reads the settings. It asks for no trust: see Untrusted.
func Load(h host.Host, st store.Store, r Request) (*Config, error) {
	who, err := Identify(h, st, r.Dir, r.Sandbox)
	if err != nil {
		return nil, err
	}
	return who.Load(h, st, r)
}

// LoadTicket reads the settings that a ticket's sandbox will have, before it or its folders are made.
func LoadTicket(h host.Host, st store.Store, id store.ID, t *store.Ticket, r Request) (*Config, error) {
	return Identity{ID: id, Ticket: t, Workspace: ticketWorkspace(t, "")}.Load(h, st, r)
}

// Load reads the settings of a sandbox that has been identified already.
func (i Identity) Load(h host.Host, st store.Store, r Request) (*Config, error) {
	c := &Config{Identity: i, host: h, store: st, profile: r.Profile, given: r.Given}
	c.host.Untrusted = slices.Concat([]string{i.Workspace.Root, st.State}, i.Workspace.GitDirs, i.checkouts())
	if i.notice != "" {
		c.Notices = []string{i.notice}
	}
	if err := c.readFiles(r.Profile); err != nil {
		return nil, err
	}
	return c, c.gather(slices.Concat(r.Kept, Keep(r.Flags, r.Dir)))
}

// gather lists the settings of all sources.
func (c *Config) gather(flags []store.Flag) error {
	for _, f := range c.Files {
		if !f.Project {
			c.Settings = append(c.Settings, f.settings(f.Sandbox, LayerUser)...)
		}
	}
	if err := c.addNamespace(); err != nil {
		return err
	}
	if err := c.addProjects(); err != nil {
		return err
	}
	c.add(c.Rules, Setting{Layer: LayerEdits})
	c.add(forwardEntries(c.SavedForwards), Setting{Layer: LayerForwards})
	c.add(environEntries(c.host), Setting{Layer: LayerEnviron, dir: c.Workspace.Dir})
	for _, flag := range flags {
		entry, err := Flag{flag.Name, flag.Value}.entry(c.host, string(flag.Dir))
		if err != nil {
			return err
		}
		c.add([]modfile.Entry{entry}, Setting{Layer: LayerFlags, dir: string(flag.Dir)})
	}
	return nil
}

func (c *Config) add(entries []modfile.Entry, from Setting) {
	for _, from.Entry = range entries {
		c.Settings = append(c.Settings, from)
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
		return msg.WithHint(fmt.Errorf("there is no namespace %s", name), "make it with paddock namespace create "+name+", or paddock apply -f FILE")
	}
	return nil
}

// Effective returns the settings without those that a later one replaces.
func (c *Config) Effective() []Setting {
	var kept []Setting
	for i, s := range c.Settings {
		if !handlerOf(s.Key).single && s.Key != modfile.Env || !slices.ContainsFunc(c.Settings[i+1:], func(later Setting) bool { return replaces(later, s) }) {
			kept = append(kept, s)
		}
	}
	return kept
}

func replaces(later, s Setting) bool {
	return later.Key == s.Key && (handlerOf(s.Key).single || s.Key == modfile.Env && later.Args[0] == s.Args[0])
}

// Defaults returns the values that hold because nothing sets them.
func (c *Config) Defaults() []Setting {
	var defaults []Setting
	for _, e := range []modfile.Entry{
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
