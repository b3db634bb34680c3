package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// maxIncludes limits the repositories that one root can include.
const maxIncludes = 64

// A configDir is a directory that may hold a project's config file. The zero value stands for the user's own file.
type configDir struct {
	// readFrom is the directory in which the file is read, and linkRoot the directory around it that no link may lead
	// out of.
	readFrom, linkRoot string
	// appliesTo is the directory that the settings apply to. For a ticket it is the worktree, while readFrom is the
	// user's checkout: the copy of the file in the worktree is ignored.
	appliesTo string
	// included is true for every repository but the root.
	included bool
}

// includes returns the file's include settings, and the absolute path that each names.
func (f *File) includes(h host.Host) (settings []Setting, dirs []string, err error) {
	for _, setting := range f.settings(f.Sandbox, LayerProject) {
		if setting.Key != modfile.Include {
			continue
		}
		if len(dirs) == maxIncludes {
			return nil, nil, setting.fail(fmt.Errorf("over %d repositories are included", maxIncludes), "split them among several roots")
		}
		settings = append(settings, setting)
		dirs = append(dirs, absolute(h, setting.dir, setting.Args[0]))
	}
	return settings, dirs, nil
}

// FindRoot searches upwards for the directory whose config file includes the workspace around dir, and returns it with
// all the repositories that it includes. If there is none, the workspace is both the root and the only repository.
// FindRoot does not check trust.
func FindRoot(h host.Host, dir string) (root string, repos []string, err error) {
	here, err := workspace.Find(h, dir)
	if err != nil {
		return "", nil, err
	}
	inRepo := exists(here.Root + "/.git")
	for root = here.Root; ; root = filepath.Dir(root) {
		if _, err := workspace.Find(h, root); err != nil {
			return here.Root, []string{here.Root}, nil
		}
		f, err := readProject(root, root, "")
		if err != nil {
			return "", nil, err
		}
		if f == nil {
			continue
		}
		settings, dirs, err := f.includes(h)
		if err != nil {
			return "", nil, err
		}
		excludesThisRepo := root != here.Root && inRepo && !slices.Contains(dirs, here.Root)
		if len(dirs) == 0 || excludesThisRepo {
			continue
		}
		for i, dir := range dirs {
			// A sandbox that ran in the root could have pointed a link there at any of the user's repositories.
			_, links, err := host.Host{}.Resolve(dir)
			if err == nil && slices.ContainsFunc(links, func(l host.Link) bool { return host.Within(root, l.Path) }) {
				err = errors.New(msg.Escape(dir) + " leads through a link")
			}
			if err != nil {
				return "", nil, settings[i].fail(err, "name the repository's own directory, or clone it there")
			}
		}
		return root, dirs, nil
	}
}

// rootConfigDir returns the directory of the project's main file, which overrides the included files.
func (c *Config) rootConfigDir() configDir {
	root := configDir{readFrom: c.Workspace.Root, linkRoot: c.Workspace.Root, appliesTo: c.Workspace.Root}
	if t := c.Ticket; t != nil {
		root.readFrom, root.linkRoot = t.Root, t.Root
		for _, r := range t.Repos {
			if r.Origin == t.Root {
				root.appliesTo = r.Worktree
			}
		}
	}
	return root
}

// includedConfigDirs returns a ticket's other repositories or, without a ticket, the directories that the files read so
// far include.
func (c *Config) includedConfigDirs() (configDirs []configDir, err error) {
	if t := c.Ticket; t != nil {
		for _, r := range t.Repos {
			if r.Origin != t.Root {
				configDirs = append(configDirs, configDir{readFrom: r.Origin, linkRoot: r.Origin, appliesTo: r.Worktree, included: true})
			}
		}
		return configDirs, nil
	}
	for _, file := range c.Files {
		settings, dirs, err := file.includes(c.host)
		if err != nil {
			return nil, err
		}
		for i, dir := range dirs {
			candidate := configDir{readFrom: dir, linkRoot: c.Workspace.Root, appliesTo: dir, included: true}
			switch {
			case !file.Project || dir == c.Workspace.Root || slices.Contains(configDirs, candidate):
				// checkInclude refuses an include in the user's file, and the others are listed already.
			case host.Within(c.Workspace.Root, dir) && exists(dir):
				configDirs = append(configDirs, candidate)
			default:
				c.Notices = append(c.Notices, msg.Escape(fmt.Sprintf("%s: %s is not in this workspace, and is left out", settings[i].Pos, dir)))
			}
		}
	}
	return configDirs, nil
}

// checkInclude refuses an include anywhere but in the root's file.
func (b *builder) checkInclude(s Setting) error {
	if !s.fromProject || s.configDir.included {
		return s.fail(errors.New("only the file of a project's root can have includes"), "list the repositories there")
	}
	return nil
}

// checkouts lists the user's directories that a ticket was created from. It is empty for any other sandbox.
func (i Identity) checkouts() (dirs []string) {
	if i.Ticket != nil {
		dirs = append(dirs, i.Ticket.Root)
		for _, r := range i.Ticket.Repos {
			dirs = append(dirs, r.Origin, r.GitDir)
		}
	}
	return dirs
}

// toWorkspacePath maps a path in one of the user's checkouts to the same file in the workspace. Any other path is
// returned unchanged.
func (c *Config) toWorkspacePath(path string) string {
	best := configDir{}
	for _, p := range c.configDirs {
		if p.readFrom != "" && host.Within(p.readFrom, path) && len(p.readFrom) > len(best.readFrom) {
			best = p
		}
	}
	return best.appliesTo + path[len(best.readFrom):]
}

// addProjects adds the settings of the included files, and then those of the root's, so that the root's single values
// win.
func (c *Config) addProjects() error {
	var included, root []Setting
	for _, f := range c.Files {
		if f.configDir.included {
			included = append(included, f.settings(f.Sandbox, LayerProject)...)
		} else if f.Project {
			root = append(root, f.settings(f.Sandbox, LayerProject)...)
		}
	}
	merged, err := c.mergeIncluded(included, root)
	if err != nil {
		return err
	}
	c.Settings = slices.Concat(c.Settings, merged, root)
	return nil
}

// mergeIncluded combines the settings of the included files, none of which has precedence over another. Where they give
// different values for one key, the largest resource limit wins. Any other conflict is an error, unless the root sets
// that key.
func (c *Config) mergeIncluded(included, root []Setting) ([]Setting, error) {
	var merged []Setting
	for i, setting := range included {
		if !isReplaceable(setting) {
			merged = append(merged, setting)
			continue
		}
		setByRoot := slices.ContainsFunc(root, func(r Setting) bool {
			return replaces(r, setting) || (r.Key == modfile.Memory && setting.Key == modfile.MemoryMax)
		})
		setAgainInSameDir := slices.ContainsFunc(included[i+1:], func(later Setting) bool {
			return later.configDir == setting.configDir && replaces(later, setting)
		})
		if setByRoot || setAgainInSameDir {
			continue
		}
		at := slices.IndexFunc(merged, func(other Setting) bool { return replaces(other, setting) })
		if at < 0 {
			merged = append(merged, setting)
			continue
		}
		earlier := merged[at]
		if slices.Equal(earlier.Args, setting.Args) {
			continue
		}
		earlierAmount, earlierOK := resourceAmount(earlier)
		amount, ok := resourceAmount(setting)
		if !earlierOK || !ok {
			return nil, msg.WithHint(fmt.Errorf("%s has %s, but %s has %s", earlier.Pos, earlier, setting.Pos, setting),
				"make them agree, or set it in "+msg.Escape(filepath.Join(c.rootConfigDir().readFrom, FileName))+", which wins")
		}
		if amount > earlierAmount {
			merged[at] = setting
		}
	}
	return merged, nil
}

// resourceAmount returns the value of a resource limit as a number, or false if s is no valid resource limit.
func resourceAmount(s Setting) (float64, bool) {
	switch s.Key {
	case modfile.Memory, modfile.MemoryMax, modfile.TmpSize:
		bytes, err := parseSize(s.Args[0])
		return float64(bytes), err == nil
	case modfile.CPU, modfile.PIDs:
		count, err := strconv.ParseFloat(s.Args[0], 64)
		return count, err == nil
	}
	return 0, false
}

// addHook applies an `on create` or `on up` setting.
func (b *builder) addHook(setting Setting) error {
	hook := spec.Hook{Command: setting.Args[0]}
	list := &b.OnUp
	if setting.Key == modfile.OnCreate {
		list = &b.OnCreate
	}
	if setting.configDir.included || b.Ticket != nil {
		hook.Dir = setting.configDir.appliesTo
	}
	// The included files are applied before the root's, but their hooks must run after all others.
	at := slices.IndexFunc(*list, func(h spec.Hook) bool { return h.Dir != "" && h.Dir != b.rootConfigDir().appliesTo })
	if at < 0 || setting.configDir.included {
		at = len(*list)
	}
	*list = slices.Insert(*list, at, hook)
	return nil
}

// protectCheckouts refuses any share through which a ticket's sandbox could write to the user's checkouts. It then adds
// a read-only share of each checkout's git objects, which the ticket's repositories use as alternates.
func (b *builder) protectCheckouts() error {
	for i, share := range b.Shares {
		for _, dir := range b.checkouts() {
			if share.Writable && (host.Within(dir, share.Host) || host.Within(share.Host, dir)) {
				return b.shareSettings[i].fail(fmt.Errorf("%s would let the ticket write in %s", share.Host, dir), "share it read-only, or share a directory elsewhere")
			}
		}
	}
	if b.Ticket == nil || b.Guards.Git == spec.GitHidden || b.Level == spec.None {
		return nil
	}
	for _, r := range b.Ticket.Repos {
		objects := r.GitDir + "/objects"
		if resolved, err := filepath.EvalSymlinks(objects); err != nil || resolved != objects {
			return msg.WithHint(fmt.Errorf("%s is gone or leads through a link, and the ticket borrows its history from there", msg.Escape(objects)),
				"put that repository back, or remove the ticket with paddock destroy --force")
		}
		b.Shares = append(b.Shares, spec.Share{Host: objects, Guest: objects})
	}
	return nil
}
