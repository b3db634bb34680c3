package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// ErrUntrusted is in the error about a file that the user has yet to trust.
var ErrUntrusted = errors.New("has settings that do more than narrow")

// narrows reports whether an entry can only take away. A blocklist can too, but the host would fetch it.
func narrows(e modfile.Entry) bool {
	return e.Key == modfile.Deny || e.Key == modfile.Mask || e.Key == modfile.Protect || e.Key == modfile.Review ||
		e.Key == modfile.Forward && slices.Equal(e.Args, []string{"no-auto"})
}

// NeedsTrust reports whether the file is a repository's, and does more than narrow.
func (f *File) NeedsTrust() bool {
	return (f.Project || f.exposed) && len(f.Grants()) > 0
}

// Grants lists what the file asks for beyond narrowing, as escaped lines.
func (f *File) Grants() []string {
	var lines []string
	for i, block := range f.blocks() {
		prefix := ""
		if i > len(f.Policies) {
			prefix = "namespace " + block.Name + ": "
		} else if i > 0 {
			prefix = "policy " + block.Name + ": "
		}
		for _, e := range block.Entries {
			if narrows(e) {
				continue
			}
			line := fmt.Sprintf("line %d: %s%s", e.Pos.Line, prefix, e)
			if meaning := handlerOf(e.Key).meaning; meaning != nil && meaning(e) != "" {
				line += "  (" + meaning(e) + ")"
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// Untrusted returns the files that cannot take effect until the user trusts them.
func (c *Config) Untrusted() ([]*File, error) {
	var files []*File
	for _, f := range c.Files {
		if c.started || !f.NeedsTrust() {
			continue
		}
		trusted, err := c.store.Trusted(f.Path)
		if err != nil {
			return nil, err
		} else if trusted != f.Digest {
			files = append(files, f)
		}
	}
	return files, nil
}

// AskTrust records each file that needs trust as trusted, once confirm has agreed. Nobody is asked about a file with a mistake.
func (c *Config) AskTrust(confirm func(*File) error) error {
	files, err := c.Untrusted()
	if len(files) == 0 {
		return err
	}
	if err := c.Check(); err != nil {
		return err
	}
	for _, f := range files {
		if err := confirm(f); err != nil {
			return err
		}
		if err := c.Trust(f); err != nil {
			return err
		}
	}
	return nil
}

// Trust records that the user trusts the file as it was read.
func (c *Config) Trust(f *File) error { return c.store.Trust(f.Path, f.Digest) }

// Distrust takes back the trust in the files.
func (c *Config) Distrust() error {
	var errs []error
	for _, f := range c.Files {
		errs = append(errs, c.store.Trust(f.Path, ""))
	}
	return errors.Join(errs...)
}

// checkTrust is what keeps every caller from a Spec that rests on an untrusted file.
func (c *Config) checkTrust() error {
	files, err := c.Untrusted()
	if len(files) == 0 {
		return err
	}
	state := "is not trusted yet"
	if earlier, _ := c.store.Trusted(files[0].Path); earlier != "" {
		state = "has changed since you trusted it"
	}
	command := "paddock trust"
	if slices.ContainsFunc(files, func(f *File) bool { return f.suffix != "" }) {
		command += " --profile " + c.profile
	}
	count := strconv.Itoa(len(files[0].Grants()))
	return msg.WithHint(fmt.Errorf("%s %s, and %w (%s)", msg.Escape(files[0].Path), state, ErrUntrusted, count),
		"read it, and then run "+command+" in that directory")
}
