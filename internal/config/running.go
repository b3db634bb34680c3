package config

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A flagScope says what a flag affects when it is given for a sandbox that is already running.
type flagScope uint8

const (
	// A flag of scopeFixed cannot change after the start, so it must match what the sandbox has.
	scopeFixed flagScope = iota
	// A flag of scopeLive changes the sandbox for all its clients, until it stops.
	scopeLive
	// A flag of scopeCommand affects only the command that it is given with.
	scopeCommand
)

// StoredFlags converts flags that were given in dir to the form in which they are stored.
func StoredFlags(flags []Flag, dir string) []store.Flag {
	kept := make([]store.Flag, len(flags))
	for i, f := range flags {
		kept[i] = store.Flag{Name: f.Name, Value: f.Value, Dir: store.Path(dir)}
	}
	return kept
}

// PersistentFlags returns those of a client's flags that also apply to later clients. Flags of scopeLive always do. Flags of
// scopeCommand do if forAll is set, and flags of scopeFixed if atStart is.
func PersistentFlags(flags []store.Flag, forAll, atStart bool) []store.Flag {
	return slices.DeleteFunc(slices.Clone(flags), func(f store.Flag) bool {
		kind, _ := flagKind(f.Name)
		switch kind.scope {
		case scopeCommand:
			return !forAll
		case scopeFixed:
			return !atStart
		}
		return false
	})
}

// ForClient returns the settings for another client of a running sandbox. The files stay as they were read and trusted at
// the start. The namespace, the policies and the saved rules and forwards are read from the store again.
func (c *Config) ForClient(h host.Host, dir string, flags []store.Flag) (*Config, error) {
	box, err := c.store.Find(c.ID)
	if err != nil {
		return nil, err
	}
	next := &Config{
		Identity:   identityOf(box, c.Workspace),
		Files:      c.Files,
		configDirs: c.configDirs,
		host:       h,
		store:      c.store,
		profile:    c.profile,
		given:      c.given,
		running:    true,
	}
	next.Ticket = c.Ticket
	next.Workspace.Dir = dir
	next.host.Untrusted = c.host.Untrusted
	return next, next.collectSettings(flags)
}

// ChangedFiles lists the config files that were edited, created or removed since they were read.
func (c *Config) ChangedFiles() []string {
	var changed []string
	for _, p := range c.configDirs {
		for _, suffix := range profileSuffixes(c.profile) {
			now, err := c.readFile(p, suffix)
			i := slices.IndexFunc(c.Files, func(f *File) bool { return f.configDir == p && f.suffix == suffix })
			switch {
			case i >= 0 && (now == nil || err != nil || now.Digest != c.Files[i].Digest || now.Path != c.Files[i].Path):
				changed = append(changed, c.Files[i].Path)
			case i < 0 && now != nil:
				changed = append(changed, now.Path)
			case i < 0 && err != nil && !errors.Is(err, fs.ErrNotExist):
				changed = append(changed, FileName+suffix)
			}
		}
	}
	return changed
}

// CheckFixedFlags returns an error if a flag of scopeFixed asks for something that the running sandbox does not have. asked is the
// Spec that was built with flags.
func CheckFixedFlags(running, asked *spec.Spec, flags []store.Flag) error {
	for _, f := range flags {
		if kind, _ := flagKind(f.Name); kind.scope == scopeFixed {
			if has := kind.differs(running, asked); has != "" {
				return fmt.Errorf("%s cannot be applied to it: it has %s", Flag{f.Name, f.Value}, has)
			}
		}
	}
	return nil
}

// A diffFunc compares one aspect of two Specs. It returns "" if the running sandbox has what was asked for, and
// otherwise describes what it has.
type diffFunc func(running, asked *spec.Spec) string

// valueDiff returns a diffFunc for a single value. what is the format that describes a value other than zero.
func valueDiff[T comparable](what string, get func(*spec.Spec) T) diffFunc {
	return func(running, asked *spec.Spec) string {
		var none T
		switch has := get(running); has {
		case get(asked):
			return ""
		case none:
			return "none"
		default:
			return fmt.Sprintf(what, has)
		}
	}
}

// listDiff returns a diffFunc that looks for an item that was asked for, and that the running sandbox lacks.
func listDiff[T comparable](what string, get func(*spec.Spec) []T) diffFunc {
	return func(running, asked *spec.Spec) string {
		if slices.ContainsFunc(get(asked), func(item T) bool { return !slices.Contains(get(running), item) }) {
			return "no such " + what
		}
		return ""
	}
}
