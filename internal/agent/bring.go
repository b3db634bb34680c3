package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Limits on what comes along from the user's own directories.
const (
	maxInstructions = 1 << 20 // bytes in one file of instructions
	maxImportDepth  = 5       // files of instructions that name one another
	maxDepth        = 12      // levels below a directory of skills or commands
	maxEntries      = 20000   // names looked at, in all
	maxMounts       = 2000
	maxNotices      = 5
)

var errOffLimits = errors.New("links to something other than a skill, a command or instructions")

// A configDir is where an agent keeps the user's files.
type configDir struct {
	// path is relative to the home. Inside, the directory is always there.
	path string
	// On the host, the variable movedBy puts it at that variable's value, with below added.
	movedBy, below string
}

// A place is a file or directory in a configDir.
type place struct {
	dir  configDir
	name string
}

func (d configDir) places(names ...string) []place {
	places := make([]place, len(names))
	for i, name := range names {
		places[i] = place{d, name}
	}
	return places
}

func (d configDir) onHost(h host.Host) string {
	if moved := h.Getenv(d.movedBy); d.movedBy != "" && filepath.IsAbs(moved) {
		return filepath.Join(moved, d.below)
	}
	return filepath.Join(h.RealHome, d.path)
}

func (p place) onHost(h host.Host) string { return filepath.Join(p.dir.onHost(h), p.name) }
func (p place) inside() string            { return filepath.Join(p.dir.path, p.name) }

// A bringer gathers the mounts that show the user's own files in the private home.
type bringer struct {
	host    host.Host
	home    *os.Root
	mounts  []layout.Mount
	notices []string
	entries int
}

func (b *bringer) bind(source, inside string) layout.Mount {
	return layout.Mount{Kind: layout.Bind, Source: source, Target: filepath.Join(b.host.RealHome, inside), Optional: true}
}

// file shows data at a path in the home, in place of whatever of the user's is in its way.
func (b *bringer) file(inside, data string) {
	target := filepath.Join(b.host.RealHome, inside)
	b.mounts = slices.DeleteFunc(b.mounts, func(m layout.Mount) bool { return host.Within(m.Target, target) })
	b.mounts = append(b.mounts, layout.Mount{Kind: layout.File, Target: target, Data: []byte(data)})
}

// leave tells the user why something of theirs is not inside, unless it does not exist.
func (b *bringer) leave(path string, err error) {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	b.notices = append(b.notices, fmt.Sprintf("%s stays outside: %v", msg.Escape(path), err))
}

func (b *bringer) summary() []string {
	if more := len(b.notices) - maxNotices; more > 0 {
		return append(b.notices[:maxNotices], fmt.Sprintf("%d more of the agent's files stay outside", more))
	}
	return b.notices
}

// keepOutOf drops the mounts in a tree of the host's that is shown where the agent keeps its files.
// Their mount points would be left behind in it, or could not be made.
func (b *bringer) keepOutOf(tree string) {
	b.mounts = slices.DeleteFunc(b.mounts, func(m layout.Mount) bool {
		if m.Kind == layout.File && host.Within(tree, m.Target) {
			b.notices = slices.Insert(b.notices, 0, fmt.Sprintf("the agent is not told about its sandbox in %s, since %s is the host's",
				msg.Escape(m.Target), msg.Escape(tree)))
		}
		return host.Within(tree, m.Target)
	})
}

// directory brings the entries of one directory each by itself. The directory stays writable that way,
// for the sandbox's skill and for those that the agent makes.
func (b *bringer) directory(p place) {
	path := p.onHost(b.host)
	source, _, err := b.host.Resolve(path)
	if err == nil && b.tooWide(p, source) {
		err = errOffLimits
	}
	if err != nil {
		b.leave(path, err)
		return
	}
	mounts, _ := b.list(p, source, "")
	if len(b.mounts)+len(mounts) > maxMounts {
		b.leave(path, fmt.Errorf("it would take over %d mounts", maxMounts))
		return
	}
	b.mounts = append(b.mounts, mounts...)
}

// tooWide reports whether source holds the home, the agent's settings or a tree that has guards of its own.
func (b *bringer) tooWide(p place, source string) bool {
	kept := append([]string{b.host.RealHome}, b.host.Untrusted...)
	if dir, _, err := b.host.Resolve(p.dir.onHost(b.host)); err == nil {
		kept = append(kept, dir)
	}
	return slices.ContainsFunc(kept, func(path string) bool { return host.Within(source, path) })
}

// list returns the mounts for what the real directory dir holds, which is at rel below p.
// It also reports whether a single bind of dir would show the same.
func (b *bringer) list(p place, dir, rel string) (mounts []layout.Mount, whole bool) {
	entries, err := os.ReadDir(dir)
	b.entries += len(entries)
	if b.entries > maxEntries || strings.Count(rel, "/") >= maxDepth {
		err = fmt.Errorf("it is past the limit of %d files or %d levels", maxEntries, maxDepth)
	}
	if err != nil {
		b.leave(dir, err)
		return nil, false
	}
	whole = true
	for _, entry := range entries {
		// Hidden files are where a skill keeps its tokens, and git its remotes.
		if strings.HasPrefix(entry.Name(), ".") {
			whole = false
			continue
		}
		own, plain := b.entry(p, filepath.Join(dir, entry.Name()), filepath.Join(rel, entry.Name()), entry.Type())
		mounts, whole = append(mounts, own...), whole && plain
	}
	return mounts, whole
}

func (b *bringer) entry(p place, source, rel string, kind fs.FileMode) (mounts []layout.Mount, plain bool) {
	switch {
	case kind == fs.ModeSymlink:
		return b.follow(p, source, rel), false
	case !b.host.Trusts(source):
		b.leave(source, host.ErrUntrusted)
		return nil, false
	case kind == fs.ModeDir && filepath.Base(rel) != "node_modules":
		if mounts, whole := b.list(p, source, rel); !whole {
			return mounts, false
		}
	case kind != fs.ModeDir && !kind.IsRegular():
		return nil, false
	}
	return []layout.Mount{b.bind(source, filepath.Join(p.inside(), rel))}, true
}

// follow brings what a link points to. A skill may be a stranger's repository, links and all,
// so the target has to look like what belongs there.
func (b *bringer) follow(p place, link, rel string) []layout.Mount {
	source, _, err := b.host.Resolve(link)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Lstat(source)
	}
	if err != nil {
		b.leave(link, err)
		return nil
	}
	// Dotfile managers link each file to its twin in a tree of the same shape.
	twin := strings.HasSuffix(source, "/"+filepath.Join(p.name, rel)) || host.Within("/nix/store", source)
	fits := twin || staysInSkill(link, rel, source) || isMarkdown(source) ||
		(info.IsDir() && !strings.Contains(rel, "/") && holdsMarkdown(source))
	if !fits || b.tooWide(p, source) || host.Within(source, link) {
		b.leave(link, errOffLimits)
		return nil
	}
	mounts, _ := b.entry(p, source, rel, info.Mode().Type())
	return mounts
}

// staysInSkill reports whether the link at rel leads to something visible in the same top directory.
func staysInSkill(link, rel, source string) bool {
	_, below, nested := strings.Cut(rel, "/")
	top, found := strings.CutSuffix(link, "/"+below)
	return nested && found && host.Within(top, source) && !strings.Contains(source[len(top):], "/.")
}

func isMarkdown(name string) bool { return strings.EqualFold(filepath.Ext(name), ".md") }

// holdsMarkdown reports whether dir is a skill, a set of commands or a set of skills.
func holdsMarkdown(dir string) bool {
	return slices.ContainsFunc([]string{"*.md", "*/SKILL.md"}, func(pattern string) bool {
		found, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are well formed
		return len(found) > 0
	})
}

// instructions returns the text that goes before the sandbox's prompt: the first
// of the user's files that exists, and whatever the mount at inside will cover.
func (b *bringer) instructions(places []place, inside string) string {
	var parts []string
	for _, p := range places {
		path := p.onHost(b.host)
		_, own, err := b.read(path)
		if err != nil {
			b.leave(path, err)
		} else if own != "" {
			parts = append(parts, own, "\n\n")
			b.imports(own, filepath.Dir(path), filepath.Dir(inside), maxImportDepth)
			break
		}
	}
	if covered, err := readPrivate(b.home, inside, maxInstructions); err == nil && len(covered) > 0 {
		parts = append(parts, string(covered), "\n\n")
	}
	return strings.Join(parts, "")
}

func (b *bringer) read(path string) (source, content string, err error) {
	if source, _, err = b.host.Resolve(path); err != nil {
		return "", "", err
	}
	data, err := safefs.ReadFile(os.OpenFile, source, maxInstructions)
	return source, strings.TrimSpace(string(data)), err
}

// imports brings the Markdown files in the home that instructions name as @PATH.
func (b *bringer) imports(content, hostDir, insideDir string, depth int) {
	for word := range strings.FieldsSeq(content) {
		name, ok := strings.CutPrefix(strings.TrimRight(word, ".,;:)"), "@")
		if !ok || !isMarkdown(name) || depth == 0 || len(b.mounts) >= maxMounts {
			continue
		}
		path, inside := filepath.Join(hostDir, name), filepath.Join(insideDir, name)
		for _, home := range []string{"~", b.host.Home, b.host.RealHome} {
			if rest, ok := strings.CutPrefix(name, home+"/"); ok {
				name, path, inside = rest, filepath.Join(b.host.RealHome, rest), filepath.Clean(rest)
			}
		}
		target := filepath.Join(b.host.RealHome, inside)
		if filepath.IsAbs(name) || !filepath.IsLocal(inside) || !b.host.Trusts(target) || b.shown(target) {
			continue
		}
		source, imported, err := b.read(path)
		if err == nil && !isMarkdown(source) {
			err = errOffLimits
		}
		if err != nil {
			b.leave(path, err)
			continue
		}
		b.mounts = append(b.mounts, b.bind(source, inside))
		b.imports(imported, filepath.Dir(path), filepath.Dir(inside), depth-1)
	}
}

func (b *bringer) shown(target string) bool {
	return slices.ContainsFunc(b.mounts, func(m layout.Mount) bool { return host.Within(m.Target, target) })
}

// tidy removes the empty files that earlier starts mounted on, where the user has since
// deleted the command or skill. The agent would list each as an empty one.
func (b *bringer) tidy(dir string) {
	if b.entries > maxEntries || strings.Count(dir, "/") >= maxDepth {
		return
	}
	if _, err := lstatPrivate(b.home, dir); err != nil {
		return
	}
	f, err := b.home.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	names, _ := f.Readdirnames(maxMounts) // what cannot be listed is left
	_ = f.Close()
	b.entries += len(names)
	for _, name := range names {
		path := filepath.Join(dir, name)
		// Another agent may be running with its own sandbox skill mounted here.
		if name == skillName || b.shown(filepath.Join(b.host.RealHome, path)) {
			continue
		}
		switch info, err := b.home.Lstat(path); {
		case err != nil:
		case info.IsDir():
			b.tidy(path)
		case info.Mode().IsRegular() && info.Size() == 0 && (isMarkdown(name) || filepath.Ext(name) == ".toml"):
			_ = b.home.Remove(path) // one that stays does little harm
		}
	}
}
