package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// resolveGuards reads the flags about guards. The workspace and the shares are known by now.
func resolveGuards(h host.Host, f Flags, s *spec.Spec) error {
	s.Guards = spec.Guards{Git: cmp.Or(spec.GitMode(f.Git), spec.GitGuarded)}
	if !slices.Contains([]spec.GitMode{spec.GitGuarded, spec.GitHidden, spec.GitOpen}, s.Guards.Git) {
		return badFlag("git", f.Git, errors.New("no such mode"), "choose guarded, hidden or open")
	}
	ws := workspace.Workspace{Root: s.Workspace, Dir: s.Dir}
	for _, flag := range []struct {
		name  string
		guard layout.Guard
		typed []string
		to    *[]string
	}{
		{"protect", layout.Protect, f.Protect, &s.Guards.Protect},
		{"mask", layout.Mask, f.Mask, &s.Guards.Mask},
		{"expose", "", f.Expose, &s.Guards.Expose},
	} {
		for _, typed := range flag.typed {
			path := typed
			if rest, ok := strings.CutPrefix(typed, "~/"); ok {
				path = h.Home + "/" + rest
			}
			pattern, err := ws.Pattern(path, flag.guard)
			if err != nil {
				return badFlag(flag.name, typed, err, "")
			}
			*flag.to = append(*flag.to, pattern)
		}
	}
	return nil
}
