package hostfs

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// maxLoosePrograms bounds the mounts for a directory on PATH that is shown program by program.
	maxLoosePrograms = 64
	// maxShebang is the kernel's limit on a "#!" line.
	maxShebang = 256
)

// A finder shows the programs on PATH, with what they need to run.
type finder struct {
	*tree
	places   []place
	roots    []spec.Var
	jdks     []string
	programs map[string]bool // those that have been followed
	prefixes map[string]bool
}

// A place is where a toolchain may be.
type place struct {
	*toolchain
	root  string
	shown bool
}

func newFinder(t *tree) *finder {
	f := &finder{tree: t, programs: map[string]bool{}, prefixes: map[string]bool{}}
	data := cmp.Or(t.Getenv("XDG_DATA_HOME"), t.RealHome+"/.local/share")
	for i := range toolchains {
		tc := &toolchains[i]
		if root := t.Getenv(tc.variable); filepath.IsAbs(root) {
			f.places = append(f.places, place{toolchain: tc, root: f.inRealHome(root)})
			continue
		}
		for root := range strings.FieldsSeq(tc.roots) {
			if rest, ok := strings.CutPrefix(root, "data/"); ok {
				root = filepath.Join(data, rest)
			} else {
				root = filepath.Join(t.RealHome, root)
			}
			f.places = append(f.places, place{toolchain: tc, root: f.inRealHome(root)})
		}
	}
	for i := range f.places {
		if f.places[i].always && exists(f.places[i].root) {
			f.showPlace(&f.places[i])
		}
	}
	return f
}

func (f *finder) inRealHome(path string) string {
	path = filepath.Clean(path)
	if host.Within(f.Home, path) {
		return filepath.Join(f.RealHome, path[len(f.Home):])
	}
	return path
}

// searchPath shows what is on the host's PATH, and returns the entries that mean something inside.
func (f *finder) searchPath() (entries []string) {
	for _, dir := range filepath.SplitList(f.Getenv("PATH")) {
		if dir != "" && !slices.Contains(entries, dir) && f.directory(dir) {
			entries = append(entries, dir)
		}
	}
	if dir := f.Getenv("JAVA_HOME"); filepath.IsAbs(dir) {
		f.program(filepath.Join(dir, "bin/java"))
	}
	return entries
}

// directory shows one entry of PATH, and reports whether it should stay there.
func (f *finder) directory(dir string) bool {
	if !filepath.IsAbs(dir) {
		return true
	}
	// Under WSL, PATH has the Windows drives. They are slow to read, and their programs would run outside.
	if ok, _ := filepath.Match("/mnt/?/", dir[:min(len(dir), len("/mnt/c/"))]); ok && f.Getenv("WSL_DISTRO_NAME") != "" {
		return false
	}
	resolved, links, err := f.resolve(dir)
	if err != nil || kernelPath(resolved) {
		return errors.Is(err, host.ErrUntrusted)
	}
	f.keep(links)
	if f.known(resolved, links) && f.visible(resolved) {
		return true
	}
	if bind, ok := f.holder(resolved); ok && f.binds[bind] {
		// Of the system's directories, only the one for local additions tends to have links that lead out.
		if strings.HasSuffix(dir, "/local/bin") {
			f.scan(resolved, func(entry fs.DirEntry) bool { return entry.Type() == fs.ModeSymlink })
		}
		f.installation(resolved)
		return true
	}
	if f.installation(resolved) {
		return true
	}
	if binDir(resolved) && !f.wide(resolved) && !f.inProject(parent(resolved)) {
		f.bind(resolved)
		f.hideSecrets(resolved, 2)
	}
	return f.scan(resolved, func(entry fs.DirEntry) bool { return !entry.IsDir() }) || f.visible(resolved)
}

func binDir(dir string) bool {
	name := filepath.Base(dir)
	return name == "bin" || name == "sbin" || name == ".bin" || name == "shims"
}

// scan follows the chosen entries of a directory, and reports whether any was a program.
func (f *finder) scan(dir string, choose func(fs.DirEntry) bool) bool {
	whole, found := f.visible(dir), 0
	entries, _ := list(dir)
	for _, entry := range entries {
		if !whole && found == maxLoosePrograms {
			break
		}
		if choose(entry) && !secretName(entry.Name()) && f.follows(dir+"/"+entry.Name(), false) {
			found++
		}
	}
	return found > 0
}

// program shows a program that was asked for by name.
func (f *finder) program(path string) bool { return f.follows(path, true) }

// follows shows the program at path, its installation and its interpreter, and reports whether it is a program.
// Unless it was asked for it must also look like one: some file systems mark every file executable.
func (f *finder) follows(path string, asked bool) bool {
	if f.programs[path] {
		return true
	}
	resolved, links, err := f.resolve(path)
	if err != nil {
		return false
	}
	start, mode, ok := head(resolved, maxShebang)
	line, script := bytes.CutPrefix(start, []byte("#!"))
	if !ok || mode&0o111 == 0 || !asked && !script && !bytes.HasPrefix(start, []byte("\x7fELF")) {
		return false
	}
	f.programs[path] = true
	f.keep(links)
	if !f.known(resolved, links) {
		f.installation(parent(resolved))
	}
	f.bind(resolved)
	for _, link := range links {
		// A virtual environment's python is a link, and finds its packages from where the link is.
		if dir := parent(link.Path); binDir(dir) && !f.visible(dir) && exists(parent(dir)+"/pyvenv.cfg") {
			f.installation(dir)
		}
	}
	if script {
		f.program(interpreter(line))
	}
	return true
}

// interpreter returns the program that runs a script, given the text after "#!".
func interpreter(text []byte) string {
	first, rest, _ := strings.Cut(string(text), "\n")
	// Python's installers start a script this way when the interpreter's path is long or has a space.
	if quoted, ok := strings.CutPrefix(rest, "'''exec' "); ok {
		if quoted != "" && (quoted[0] == '"' || quoted[0] == '\'') {
			path, _, _ := strings.Cut(quoted[1:], quoted[:1])
			return path
		}
		first = quoted
	}
	for word := range strings.FieldsSeq(first) {
		return word
	}
	return ""
}

// known shows the toolchains that a path leads through, and reports whether there are any.
func (f *finder) known(resolved string, links []host.Link) (found bool) {
	for i := range f.places {
		p := &f.places[i]
		through := func(link host.Link) bool {
			return host.Within(p.root, link.Path) || host.Within(link.Path, p.root) && f.holds(p.root, resolved)
		}
		if (host.Within(p.root, resolved) || slices.ContainsFunc(links, through)) && f.showPlace(p) {
			found = found || f.holds(p.root, resolved)
		}
	}
	return found
}

// holds reports whether root, once its links are followed, has resolved in it.
func (f *finder) holds(root, resolved string) bool {
	if host.Within(root, resolved) {
		return true
	}
	root, _, err := f.resolve(root)
	return err == nil && host.Within(root, resolved)
}

func (f *finder) showPlace(p *place) bool {
	if p.shown {
		return true
	}
	root, links, err := f.resolve(p.root)
	if err != nil || f.wide(root) {
		return false
	}
	p.shown = true
	f.keep(links)
	for pattern := range strings.FieldsSeq(p.show) {
		dir := root
		if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
			dir, pattern = f.RealHome, rest
		}
		for _, path := range expand(dir, pattern) {
			f.show(path)
		}
	}
	for _, path := range expandAll(root, p.hide) {
		f.hide(path)
	}
	f.jdks = append(f.jdks, expandAll(root, p.jdks)...)
	if p.variable != "" && !p.private {
		f.roots = append(f.roots, spec.Var{Name: p.variable, Value: p.root})
	}
	for word := range strings.FieldsSeq(p.env) {
		name, value, _ := strings.Cut(word, "=")
		f.roots = append(f.roots, spec.Var{Name: name, Value: value})
	}
	// Every shim is a link to the one program, which may be installed anywhere.
	for _, shim := range expandAll(root, p.shims) {
		if f.program(shim) {
			break
		}
	}
	if p.versions != "" {
		f.showVersions(p.versions)
	}
	return true
}

// showVersions shows the [tools] table of a configuration file, without the rest: that can set secrets.
func (f *finder) showVersions(name string) {
	text, _, ok := f.read(filepath.Join(cmp.Or(f.Getenv("XDG_CONFIG_HOME"), f.RealHome+"/.config"), name))
	if !ok {
		return
	}
	var tools strings.Builder
	inTools := false
	for line := range strings.Lines(text) {
		if header := strings.TrimSpace(line); strings.HasPrefix(header, "[") {
			inTools = strings.HasPrefix(header, "[tools]") || strings.HasPrefix(header, "[tools.")
		}
		if inTools {
			tools.WriteString(line)
		}
	}
	f.files[filepath.Join(f.RealHome, ".config", name)] = []byte(scrub(tools.String()))
}

// shell returns the user's shell if it can run inside, and the standard one if not.
func (f *finder) shell() string {
	shell := field(f.Getenv("SHELL"))
	if name := filepath.Base(shell); name == "nologin" || name == "false" || !f.program(shell) {
		return "/bin/sh"
	}
	return shell
}

func (f *finder) javaHomes(systemDir string) (homes []string) {
	candidates := slices.Concat(f.jdks, expand(systemDir, "*"), []string{f.Getenv("JAVA_HOME")})
	for _, dir := range candidates {
		resolved, _, err := f.resolve(dir)
		if err == nil && !slices.Contains(homes, resolved) && f.visible(resolved) && exists(resolved+"/bin/java") {
			homes = append(homes, resolved)
		}
	}
	slices.Sort(homes)
	return homes
}
