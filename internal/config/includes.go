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

// maxIncludes bounds the repositories of one root.
const maxIncludes = 64

// A part is a directory that may have a project's file. The zero part stands for the user's own file.
type part struct {
	// source is where the file is read, and tree the directory around it that no link may leave.
	source, tree string
	// folder is where it applies. For a ticket that is not source: the ticket's copy of a file counts for nothing.
	folder   string
	included bool
}

// includes returns the file's includes, with their paths made absolute.
func (f *File) includes(h host.Host) (settings []Setting, dirs []string, err error) {
	for _, s := range f.settings(f.Sandbox, LayerProject) {
		if s.Key != modfile.Include {
			continue
		} else if len(dirs) == maxIncludes {
			return nil, nil, s.fail(fmt.Errorf("over %d repositories are included", maxIncludes), "split them among several roots")
		}
		settings, dirs = append(settings, s), append(dirs, absolute(h, s.dir, s.Args[0]))
	}
	return settings, dirs, nil
}

// FindRoot returns the directory whose file includes the one given, and all that it includes.
// With no such file, they are both the workspace around dir. Nothing is trusted yet.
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
		} else if f == nil {
			continue
		}
		settings, dirs, err := f.includes(h)
		if err != nil {
			return "", nil, err
		}
		if len(dirs) == 0 || root != here.Root && inRepo && !slices.Contains(dirs, here.Root) {
			continue
		}
		for i, dir := range dirs {
			// A sandbox in the root could have aimed a link there at any repository of the user's.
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

// rootPart is the part whose file leads.
func (c *Config) rootPart() part {
	root := part{source: c.Workspace.Root, tree: c.Workspace.Root, folder: c.Workspace.Root}
	if t := c.Ticket; t != nil {
		root.source, root.tree = t.Root, t.Root
		for _, r := range t.Repos {
			if r.Origin == t.Root {
				root.folder = r.Worktree
			}
		}
	}
	return root
}

// includedParts returns a ticket's other repositories, or else what the files that have been read include.
func (c *Config) includedParts() (parts []part, err error) {
	if t := c.Ticket; t != nil {
		for _, r := range t.Repos {
			if r.Origin != t.Root {
				parts = append(parts, part{source: r.Origin, tree: r.Origin, folder: r.Worktree, included: true})
			}
		}
		return parts, nil
	}
	for _, f := range c.Files {
		settings, dirs, err := f.includes(c.host)
		if err != nil {
			return nil, err
		}
		for i, dir := range dirs {
			p := part{source: dir, tree: c.Workspace.Root, folder: dir, included: true}
			switch {
			case !f.Project || dir == c.Workspace.Root || slices.Contains(parts, p):
			case host.Within(c.Workspace.Root, dir) && exists(dir):
				parts = append(parts, p)
			default:
				c.Notices = append(c.Notices, msg.Escape(fmt.Sprintf("%s: %s is not in this workspace, and is left out", settings[i].Pos, dir)))
			}
		}
	}
	return parts, nil
}

func (b *builder) include(s Setting) error {
	if !s.fromProject || s.part.included {
		return s.fail(errors.New("only the file of a project's root can have includes"), "list the repositories there")
	}
	return nil
}

// checkouts lists the user's directories that a ticket was made from.
func (i Identity) checkouts() (dirs []string) {
	if i.Ticket != nil {
		dirs = append(dirs, i.Ticket.Root)
		for _, r := range i.Ticket.Repos {
			dirs = append(dirs, r.Origin, r.GitDir)
		}
	}
	return dirs
}

// inFolder returns where a path of the user's checkouts is in the workspace.
func (c *Config) inFolder(path string) string {
	best := part{}
	for _, p := range c.parts {
		if p.source != "" && host.Within(p.source, path) && len(p.source) > len(best.source) {
			best = p
		}
	}
	return best.folder + path[len(best.source):]
}

// addProjects adds the included files, and then the root's, whose single values so win.
func (c *Config) addProjects() error {
	var included, root []Setting
	for _, f := range c.Files {
		if f.part.included {
			included = append(included, f.settings(f.Sandbox, LayerProject)...)
		} else if f.Project {
			root = append(root, f.settings(f.Sandbox, LayerProject)...)
		}
	}
	var agreed []Setting
	for i, s := range included {
		same := func(other Setting) bool { return replaces(other, s) }
		earlier := slices.IndexFunc(agreed, same)
		switch {
		case !same(s):
			agreed = append(agreed, s)
		case slices.ContainsFunc(root, func(r Setting) bool { return same(r) || r.Key == modfile.Memory && s.Key == modfile.MemoryMax }):
		case slices.ContainsFunc(included[i+1:], func(later Setting) bool { return later.part == s.part && same(later) }):
		case earlier < 0:
			agreed = append(agreed, s)
		case slices.Equal(agreed[earlier].Args, s.Args):
		default:
			has, okHas := size(agreed[earlier])
			wants, okWants := size(s)
			if !okHas || !okWants {
				return msg.WithHint(fmt.Errorf("%s has %s, but %s has %s", agreed[earlier].Pos, agreed[earlier], s.Pos, s),
					"make them agree, or set it in "+msg.Escape(filepath.Join(c.rootPart().source, FileName))+", which wins")
			} else if wants > has {
				agreed[earlier] = s
			}
		}
	}
	c.Settings = slices.Concat(c.Settings, agreed, root)
	return nil
}

// size returns the value of a setting of which the largest counts.
func size(s Setting) (float64, bool) {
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

func (b *builder) hook(s Setting) error {
	list, hook := &b.OnUp, spec.Hook{Command: s.Args[0]}
	if s.Key == modfile.OnCreate {
		list = &b.OnCreate
	}
	if s.part.included || b.Ticket != nil {
		hook.Dir = s.part.folder
	}
	// The included files come before the root's, but their hooks run after all others.
	at := slices.IndexFunc(*list, func(h spec.Hook) bool { return h.Dir != "" && h.Dir != b.rootPart().folder })
	if at < 0 || s.part.included {
		at = len(*list)
	}
	*list = slices.Insert(*list, at, hook)
	return nil
}

// keepOut refuses a share by which a ticket could write the user's checkouts, and adds those of the objects that it borrows.
func (b *builder) keepOut() error {
	for i, share := range b.Shares {
		for _, dir := range b.checkouts() {
			if share.Writable && (host.Within(dir, share.Host) || host.Within(share.Host, dir)) {
				return b.shared[i].fail(fmt.Errorf("%s would let the ticket write in %s", share.Host, dir), "share it read-only, or share a directory elsewhere")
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
