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

// APIOptions holds the options that a program can set through the Go API, and that have no flag. It is never stored.
type APIOptions struct {
	// Narrow uses only those settings of a project's files that need no trust.
	Narrow bool
	// Files are put in the sandbox, read-only. Each Guest is absolute, or starts with ~/.
	Files []spec.File
}

// dropIfRestrictOnly removes every setting that needs trust from f, if the program has asked for that.
func (c *Config) dropIfRestrictOnly(f *File) {
	if !c.given.Narrow || !f.NeedsTrust() {
		return
	}
	f.Sandbox.Entries = slices.DeleteFunc(f.Sandbox.Entries, func(e modfile.Entry) bool { return !onlyRestricts(e) })
	f.Policies, f.Namespaces, f.Agents = nil, nil, nil
	f.restricted = true
}

// CheckProvides returns an error unless a sandbox that was started with c has what a later client asks for.
func (c *Config) CheckProvides(later APIOptions) error {
	if i := slices.IndexFunc(c.Files, func(f *File) bool { return f.restricted }); i >= 0 && !later.Narrow {
		return fmt.Errorf("a program started it without most of %s", c.Files[i].Path)
	}
	for _, file := range later.Files {
		if !slices.ContainsFunc(c.given.Files, func(has spec.File) bool { return reflect.DeepEqual(has, file) }) {
			return fmt.Errorf("it was not given that content for %s", file.Guest)
		}
	}
	return nil
}

// addGivenFiles adds the files that a program supplies from memory.
func (b *builder) addGivenFiles() error {
	total := 0
	for _, file := range b.given.Files {
		written := file.Guest
		file.Guest = absolute(b.host, "", written)
		file.ReadOnly = true
		if rel, err := filepath.Rel(b.host.Home, file.Guest); err == nil && filepath.IsLocal(rel) {
			file.Guest = filepath.Join(b.host.RealHome, rel)
		}
		if b.Level == spec.None {
			return msg.WithHint(errors.New("files from memory need a wall, and level none has none"), "leave one of them out")
		}
		if !filepath.IsAbs(file.Guest) || b.isReserved(file.Guest) || host.Within(b.Workspace, file.Guest) {
			return msg.WithHint(fmt.Errorf("no file can be put at %q", written), "give it an absolute path outside the workspace, or ~/NAME")
		}
		total += len(file.Content)
		if total > maxCopied {
			return msg.WithHint(errors.New("the files from memory are over 16 MiB together"), "share large ones from the disk")
		}
		b.Spec.Files = append(b.Spec.Files, file)
	}
	return nil
}
