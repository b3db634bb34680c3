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

// A reach says whom a flag concerns when it is given for a sandbox that runs.
type reach uint8

const (
	// fixed flags cannot change, so they must ask for what is there.
	fixed reach = iota
	// live flags change the sandbox for all its users, until it stops.
	live
	// own flags are for the one command.
	own
)

// Keep returns flags that were given in dir in the form in which they are kept.
func Keep(flags []Flag, dir string) []store.Flag {
	kept := make([]store.Flag, len(flags))
	for i, f := range flags {
		kept[i] = store.Flag{Name: f.Name, Value: f.Value, Dir: store.Path(dir)}
	}
	return kept
}

// Lasting returns those of a user's flags that hold for the next user too. With forAll, that is meant even of
// the flags that are otherwise for one command. The fixed ones count only at the start.
func Lasting(flags []store.Flag, forAll, atStart bool) []store.Flag {
	return slices.DeleteFunc(slices.Clone(flags), func(f store.Flag) bool {
		kind, _ := flagKind(f.Name)
		return kind.reach == own && !forAll || kind.reach == fixed && !atStart
	})
}

// Again returns the settings for one more user of a running sandbox. The files stay as they were read,
// and trusted, at the start; the namespace, the policies and the saved edits are looked up anew.
func (c *Config) Again(h host.Host, dir string, flags []store.Flag) (*Config, error) {
	box, err := c.store.Find(c.ID)
	if err != nil {
		return nil, err
	}
	again := &Config{Identity: existing(box, c.Workspace), Files: c.Files, parts: c.parts, host: h, store: c.store, profile: c.profile, started: true}
	again.Ticket, again.given = c.Ticket, c.given
	again.host.Untrusted, again.Workspace.Dir = c.host.Untrusted, dir
	return again, again.gather(flags)
}

// Changed lists the config files that are not as they were read, or that have come or gone since.
func (c *Config) Changed() []string {
	var changed []string
	for _, p := range c.parts {
		for _, suffix := range suffixes(c.profile) {
			now, err := c.readFile(p, suffix)
			i := slices.IndexFunc(c.Files, func(f *File) bool { return f.part == p && f.suffix == suffix })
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

// Fits checks that the fixed ones of flags, which went into asked, ask for nothing but what the running sandbox has.
func Fits(running, asked *spec.Spec, flags []store.Flag) error {
	for _, f := range flags {
		if kind, _ := flagKind(f.Name); kind.reach == fixed {
			if has := kind.differs(running, asked); has != "" {
				return fmt.Errorf("%s cannot be applied to it: it has %s", Flag{f.Name, f.Value}, has)
			}
		}
	}
	return nil
}

// A difference returns what the running sandbox has of something, if that is not what was asked for.
type difference func(running, asked *spec.Spec) string

// inValue compares one value, which is described by what unless it is zero.
func inValue[T comparable](what string, get func(*spec.Spec) T) difference {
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

// inList finds something that was asked for, and is not there.
func inList[T comparable](what string, get func(*spec.Spec) []T) difference {
	return func(running, asked *spec.Spec) string {
		if slices.ContainsFunc(get(asked), func(item T) bool { return !slices.Contains(get(running), item) }) {
			return "no such " + what
		}
		return ""
	}
}
