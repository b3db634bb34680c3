package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// maxPatterns bounds each kind of guard, which a file can add untrusted. Each is matched against every name in the workspace.
const maxPatterns = 500

func (b *builder) gitMode(s Setting) error {
	b.Guards.Git = spec.GitMode(strings.ToLower(s.Args[0]))
	if !slices.Contains([]spec.GitMode{spec.GitGuarded, spec.GitHidden, spec.GitOpen}, b.Guards.Git) {
		return s.bad("a git mode", "choose guarded, hidden or open")
	}
	return nil
}

func (b *builder) guard(s Setting) error {
	patterns, err := b.patterns(s)
	list := map[modfile.Key]*[]string{modfile.Protect: &b.Guards.Protect, modfile.Mask: &b.Guards.Mask, modfile.Expose: &b.Guards.Expose}[s.Key]
	if *list = append(*list, patterns...); len(*list) > maxPatterns {
		return s.fail(fmt.Errorf("there are over %d such lines", maxPatterns), "join them with wildcards")
	}
	return err
}

// GuardsAlone returns the guards, and needs no trust: where a file lacks it, nothing is lifted.
func (c *Config) GuardsAlone() (spec.Guards, error) {
	b := c.newBuilder(Purpose{Looking: true})
	trusted := c.checkTrust() == nil
	for _, s := range c.Effective() {
		if s.Key == modfile.Mask || s.Key == modfile.Protect || trusted && (s.Key == modfile.Expose || s.Key == modfile.GitMode) {
			if err := b.apply(s); err != nil {
				return spec.Guards{}, err
			}
		}
	}
	return b.Guards, nil
}

// patterns returns what a protect, mask or expose setting puts in a Spec's Guards.
// A flag's path starts at the current directory, and a file's at the workspace's root.
func (c *Config) patterns(s Setting) ([]string, error) {
	ws, path := c.Workspace, s.Args[0]
	if dir, err := filepath.EvalSymlinks(s.dir); s.isFlag() && err == nil && host.Within(ws.Root, dir) {
		ws.Dir = dir
	} else {
		ws.Dir = ws.Root
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = c.host.Home + "/" + rest
	}
	if s.fromProject && (s.part.included || c.Ticket != nil) {
		ws.Dir = s.part.folder
		// A name with a wildcard guards every repository, but lifts a guard only in its own.
		if strings.Contains(strings.TrimSuffix(path, "/"), "/") || s.Key == modfile.Expose && s.part.included || !strings.ContainsAny(path, "*?[") {
			path = c.inFolder(absolute(c.host, s.dir, path))
		}
	}
	flag := rules.Expose
	switch s.Key {
	case modfile.Protect:
		flag = rules.Protect
	case modfile.Mask:
		flag = rules.Mask
	}
	patterns, err := rules.Patterns(ws.Root, ws.Dir, path, flag)
	if err != nil {
		return nil, s.fail(fmt.Errorf("%s: %w", s.Args[0], err), "name a path in the workspace")
	}
	return patterns, nil
}
