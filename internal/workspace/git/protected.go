package git

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// maxIncludes bounds the config files of one repository. Git's own limit is a depth of 10.
	maxIncludes = 1000
	// maxLinkSteps bounds the links in one path, as the kernel does.
	maxLinkSteps = 40
)

// Protected returns what the user's git would run or read as config, as of OpenMirror or the last Sync.
func (m *Mirror) Protected() Protected {
	paths := slices.DeleteFunc(sortedKeys(m.protection.paths), m.Owns)
	return Protected{Paths: paths, HookDirs: sortedKeys(m.protection.hookDirs), Programs: sortedKeys(m.protection.relativePrograms)}
}

// refreshProtection reads the user's config again, if a file that it rests on has changed or a repository has come or gone.
func (m *Mirror) refreshProtection() {
	var repos []string
	for dir, r := range m.memory.gitDirs {
		repos = append(repos, dir+"\x00"+r.get(tableFacts, "top"))
	}
	for entry := range m.memory.workspace.tables[tableEntries] {
		repos = append(repos, entry)
	}
	slices.Sort(repos)
	key := digestOf(repos...)
	if m.protection != nil && m.protection.key == key && m.protection.isFresh() {
		return
	}
	w := newConfigWalk(m.opts)
	w.key = key
	for dir, r := range m.memory.gitDirs {
		w.repository(dir, r.get(tableFacts, "top"))
	}
	tops := []string{m.opts.Root}
	for entry := range m.memory.workspace.tables[tableEntries] {
		tops = append(tops, path.Dir(entry))
	}
	// A repository further up may keep its hooks in the workspace.
	for top := m.opts.Root; top != "/"; {
		top = path.Dir(top)
		if fileStamp(top+"/.git") != "" {
			tops = append(tops, top)
		}
	}
	for _, top := range tops {
		dir := path.Join(top, ".git")
		if target := ParseGitFile(top, w.read(dir)); target != "" {
			dir = target
		}
		w.repository(dir, top)
	}
	m.protection = w
}

// A configWalk reads the user's config with all that it includes, whatever the condition, since a sandbox can make
// a condition true by switching branches. It notes each path of the workspace that it meets.
type configWalk struct {
	host host.Host
	root string
	// key stands for the repositories that were walked.
	key                               string
	paths, hookDirs, relativePrograms map[string]bool
	// stamps has each file that the result rests on.
	stamps map[string]uint64
	walked map[[2]string]bool
	global []Setting
}

func newConfigWalk(opts Options) *configWalk {
	w := &configWalk{
		host: opts.Host, root: opts.Root,
		paths: map[string]bool{}, hookDirs: map[string]bool{}, relativePrograms: map[string]bool{},
		stamps: map[string]uint64{}, walked: map[[2]string]bool{},
	}
	w.global = w.join(UserConfigFiles(opts.Host))
	return w
}

// pathStamp is 0 for what is missing. Of a directory, it covers the names in it only with listed.
func pathStamp(real string, listed bool) uint64 {
	var st unix.Stat_t
	if unix.Lstat(real, &st) != nil {
		return 0
	} else if isDirStat(&st) && !listed {
		return 1
	}
	return statStamp("", &st)
}

func (w *configWalk) isFresh() bool {
	for real, stamp := range w.stamps {
		if pathStamp(real, stamp != 1) != stamp {
			return false
		}
	}
	return true
}

func (w *configWalk) note(real string, listed bool) {
	if _, known := w.stamps[real]; !known || listed {
		w.stamps[real] = pathStamp(real, listed)
	}
	name := relativeTo(w.root, real)
	if host.Within(w.root, real) && name != "." && !strings.Contains("/"+name+"/", "/.git/") {
		w.paths[name] = true
	}
}

// follow returns the real path of an absolute one, and notes it and each link on the way.
func (w *configWalk) follow(name string) string {
	real, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(real, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || links == maxLinkSteps {
			real = next
			continue
		}
		links++
		w.note(next, false)
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			real = "/"
		}
	}
	w.note(real, false)
	return real
}

func (w *configWalk) read(name string) string {
	data, _ := safefs.ReadFile(os.OpenFile, w.follow(name), maxConfigSize)
	return string(data)
}

func isIncludeKey(key string) bool {
	section, _, name := splitConfigKey(key)
	return name == "path" && (section == "include" || section == "includeif")
}

// absolute expands a path from a setting. It is not cleaned, since a link may come before a step up.
func (w *configWalk) absolute(dir, value string) string {
	if value = expandUserHome(w.host, value); path.IsAbs(value) {
		return value
	}
	return dir + "/" + value
}

// join returns the settings in some files, and in those that they include.
func (w *configWalk) join(files []string) []Setting {
	var settings []Setting
	for i := 0; i < len(files) && i < maxIncludes; i++ {
		for _, s := range ParseConfig(w.read(files[i])) {
			settings = append(settings, s)
			if isIncludeKey(s.Key) && s.Value != "" {
				dir, _ := path.Split(files[i])
				if file := w.absolute(strings.TrimSuffix(dir, "/"), s.Value); !slices.Contains(files, file) {
					files = append(files, file)
				}
			}
		}
	}
	return settings
}

func (w *configWalk) commonOf(gitDir string) string {
	return resolveFrom(gitDir, strings.TrimSpace(w.read(gitDir+"/commondir")))
}

// settingsOf returns all settings that may apply in a git directory.
func (w *configWalk) settingsOf(gitDir string) []Setting {
	return slices.Concat(w.global, w.join([]string{w.commonOf(gitDir) + "/config", gitDir + "/config.worktree"}))
}

// repository notes the config and hooks of a git directory. top is its worktree, or "".
func (w *configWalk) repository(gitDir, top string) {
	if w.walked[[2]string{gitDir, top}] {
		return
	}
	w.walked[[2]string{gitDir, top}] = true
	w.hooks(w.commonOf(gitDir)+"/hooks", top)
	for _, s := range w.settingsOf(gitDir) {
		if isCommandKey(s.Key) {
			w.programs(s.Value, top)
		}
		if s.Key != "core.hookspath" || s.Value == "" {
			continue
		}
		if !path.IsAbs(expandUserHome(w.host, s.Value)) {
			// From a worktree deeper down, steps up stay in the workspace.
			w.hookDirs[path.Join(".", path.Join("/", s.Value))] = true
		}
		// Hooks run in the worktree, but those of a push run in the git directory.
		for _, base := range []string{top, gitDir} {
			if base != "" {
				w.hooks(w.absolute(base, s.Value), top)
			}
		}
	}
}

// isCommandKey reports whether everyday git commands run the value of a setting.
func isCommandKey(key string) bool {
	section, _, name := splitConfigKey(key)
	return section == "pager" || hasWord(" core.fsmonitor core.sshcommand core.askpass core.editor core.pager core.gitproxy sequence.editor"+
		" filter.clean filter.smudge filter.process diff.textconv diff.command diff.external merge.driver interactive.difffilter"+
		" credential.helper gpg.program hook.command trailer.cmd trailer.command ", section+"."+name)
}

// programs notes the program of a command line, and the script that it is given. Git runs it at top, which may be "".
func (w *configWalk) programs(command, top string) {
	words := strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\"'!;", r) })
	words = slices.DeleteFunc(words, func(word string) bool { return word[0] == '-' || strings.Contains(word, "=") })
	for i, word := range words[:min(len(words), 2)] {
		isPath := strings.Contains(word, "/") || i > 0 && strings.Contains(word, ".")
		if !isPath || top == "" && !path.IsAbs(expandUserHome(w.host, word)) {
			continue
		}
		if info, err := os.Stat(w.absolute(top, word)); err != nil || !info.IsDir() {
			w.follow(w.absolute(top, word))
			if name := path.Join("/", word)[1:]; name != "" && !path.IsAbs(expandUserHome(w.host, word)) {
				w.relativePrograms[name] = true
			}
		}
	}
}

func (w *configWalk) hooks(dir, top string) {
	real := w.follow(dir)
	w.note(real, true)
	whole := real != top && real != w.root
	if !whole {
		// Of a whole worktree, only the files with the names of hooks are protected.
		delete(w.paths, relativeTo(w.root, real))
		w.hookDirs["."] = true
	}
	// The hooks of husky, in .husky/_, only hand over to the scripts beside that directory.
	if path.Base(real) == "_" {
		w.note(path.Dir(real), false)
	}
	entries, _ := os.ReadDir(real)
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink != 0 && (whole || IsHookName(entry.Name())) {
			w.follow(real + "/" + entry.Name())
		}
	}
}
