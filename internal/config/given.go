package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Given is what a program can ask for and no flag can. It is never stored.
type Given struct {
	// Narrow takes from a project's files only what needs no trust.
	Narrow bool
	// Files are read-only inside. Each Guest is absolute, or starts with ~/.
	Files []spec.File
}

// narrow drops all that would need trust from a project's file.
func (c *Config) narrow(f *File) {
	if !c.given.Narrow || !f.NeedsTrust() {
		return
	}
	f.Sandbox.Entries = slices.DeleteFunc(f.Sandbox.Entries, func(e modfile.Entry) bool { return !narrows(e) })
	f.Policies, f.Namespaces, f.narrowed = nil, nil, true
}

// Serves checks that a sandbox that was started with c has what a later user needs.
func (c *Config) Serves(later Given) error {
	if i := slices.IndexFunc(c.Files, func(f *File) bool { return f.narrowed }); i >= 0 && !later.Narrow {
		return fmt.Errorf("a program started it without most of %s", c.Files[i].Path)
	}
	for _, file := range later.Files {
		if !slices.ContainsFunc(c.given.Files, func(has spec.File) bool { return reflect.DeepEqual(has, file) }) {
			return fmt.Errorf("it was not given that content for %s", file.Guest)
		}
	}
	return nil
}

func (b *builder) addGivenFiles() error {
	total := 0
	for _, file := range b.given.Files {
		spelled := file.Guest
		file.Guest, file.ReadOnly = absolute(b.host, "", spelled), true
		if rel, err := filepath.Rel(b.host.Home, file.Guest); err == nil && filepath.IsLocal(rel) {
			file.Guest = filepath.Join(b.host.RealHome, rel)
		}
		if b.Level == spec.None {
			return msg.WithHint(errors.New("files from memory need a wall, and level none has none"), "leave one of them out")
		} else if !filepath.IsAbs(file.Guest) || b.reserved(file.Guest) || host.Within(b.Workspace, file.Guest) {
			return msg.WithHint(fmt.Errorf("no file can be put at %q", spelled), "give it an absolute path outside the workspace, or ~/NAME")
		} else if total += len(file.Content); total > maxCopied {
			return msg.WithHint(errors.New("the files from memory are over 16 MiB together"), "share large ones from the disk")
		}
		b.Spec.Files = append(b.Spec.Files, file)
	}
	return nil
}
