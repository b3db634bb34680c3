package config

import (
	"cmp"
	"errors"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// resolveGuards reads the flags about guards. The workspace and the shares are known by now.
func resolveGuards(_ host.Host, f Flags, s *spec.Spec) error {
	s.Guards = spec.Guards{Protect: f.Protect, Mask: f.Mask, Expose: f.Expose, Git: cmp.Or(spec.GitMode(f.Git), spec.GitGuarded)}
	if !slices.Contains([]spec.GitMode{spec.GitGuarded, spec.GitHidden, spec.GitOpen}, s.Guards.Git) {
		return badFlag("git", f.Git, errors.New("no such mode"), "choose guarded, hidden or open")
	}
	return nil
}
