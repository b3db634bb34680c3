package hostfs

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/network/pkgsources"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// plainVars are passed as they are. LC_* is spelt out, because people use that prefix to carry tokens through ssh.
const plainVars = `TERM COLORTERM COLORFGBG TERM_PROGRAM TERM_PROGRAM_VERSION NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE
	TZ LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT LC_MESSAGES LC_MONETARY
	LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME
	PYENV_VERSION RBENV_VERSION NODENV_VERSION RUSTUP_TOOLCHAIN`

// pathVars hold a path or a list of them. Those that exist inside are passed.
const pathVars = `TERMINFO_DIRS TZDIR LOCALE_ARCHIVE LOCPATH GOROOT JAVA_HOME VIRTUAL_ENV CONDA_PREFIX
	LD_LIBRARY_PATH PKG_CONFIG_PATH NIX_LD NIX_LD_LIBRARY_PATH`

// installPrefix, below the private home, takes what is installed inside: the host's bin directories are read-only.
const installPrefix = ".local/sandbox"

// installVars send each installer to its part of installPrefix.
const installVars = `GOPATH=. CARGO_INSTALL_ROOT=. PYTHONUSERBASE=. BUN_INSTALL=. DENO_INSTALL_ROOT=. PNPM_HOME=bin
	XDG_BIN_HOME=bin PIPX_BIN_DIR=bin PIPX_HOME=pipx UV_TOOL_DIR=uv`

const (
	npmrc   = layout.RunDir + "/npmrc"
	condarc = layout.RunDir + "/condarc"
)

func environment(t *tree, user account, path []string, roots []spec.Var) []spec.Var {
	env := basics(t.Host, user, completePath(t, path))
	for name := range strings.FieldsSeq(pathVars) {
		if paths := slices.DeleteFunc(filepath.SplitList(t.Getenv(name)), t.absent); len(paths) > 0 {
			env = append(env, spec.Var{Name: name, Value: strings.Join(paths, ":")})
		}
	}
	if dir, ok := terminfo(t); ok {
		env = append(env, spec.Var{Name: "TERMINFO", Value: dir})
	}
	return append(env, roots...)
}

func basics(h host.Host, user account, path []string) []spec.Var {
	return Personal([]spec.Var{
		{Name: "HOME", Value: h.Home},
		{Name: "USER", Value: user.name},
		{Name: "LOGNAME", Value: user.name},
		{Name: "SHELL", Value: user.shell},
		{Name: "TMPDIR", Value: "/tmp"},
		{Name: "PADDOCK", Value: "1"},
		{Name: "PATH", Value: strings.Join(path, ":")},
	}, h)
}

// Personal returns env with the terminal and the locale of h, who may be a later user than the one that env was made for.
func Personal(env []spec.Var, h host.Host) []spec.Var {
	names := strings.Fields(plainVars)
	env = slices.DeleteFunc(slices.Clone(env), func(v spec.Var) bool { return slices.Contains(names, v.Name) })
	for _, name := range names {
		if value, ok := h.LookupEnv(name); ok {
			env = append(env, spec.Var{Name: name, Value: value})
		}
	}
	return env
}

// absent reports whether there will be nothing at path inside.
func (t *tree) absent(path string) bool {
	resolved, links, err := t.resolve(path)
	if err != nil {
		return !errors.Is(err, host.ErrUntrusted)
	}
	if !t.visible(resolved) && !t.visible(resolved+"/bin") {
		return true
	}
	t.keep(links)
	return false
}

// completePath adds the places where programs are installed inside. They come ahead of the host's programs,
// but after the project's own, such as those of an active virtual environment.
func completePath(t *tree, path []string) []string {
	at := slices.IndexFunc(path, func(dir string) bool { return filepath.IsAbs(dir) && t.Trusts(dir) })
	if at < 0 {
		at = len(path)
		path = append(path, "/usr/local/bin", "/usr/bin", "/bin")
	}
	return withInstalled(t.Home, path, at)
}

func withInstalled(home string, path []string, at int) []string {
	if strings.Contains(home, ":") {
		return path
	}
	path = slices.Insert(path, at, filepath.Join(home, installPrefix, "bin"))
	if local := filepath.Join(home, ".local/bin"); !slices.Contains(path, local) {
		path = append(path, local)
	}
	return path
}

// terminfo shows the description of a terminal that brings its own, and returns the directory that has it.
func terminfo(t *tree) (string, bool) {
	term := t.Getenv("TERM")
	if term == "" || strings.Contains(term, "/") {
		return "", false
	}
	for _, dir := range []string{t.Getenv("TERMINFO"), t.Home + "/.terminfo"} {
		if _, ok := t.show(filepath.Join(dir, term[:1], term)); ok {
			return dir, true
		}
	}
	return "", false
}

// installs makes the package managers work inside, and returns their variables.
func installs(t *tree, sources pkgsources.Settings) []spec.Var {
	prefix := filepath.Join(t.Home, installPrefix)
	env := []spec.Var{
		{Name: "GOMODCACHE", Value: filepath.Join(t.Home, "go/pkg/mod")},
		// A file, because a variable would overrule the project's .npmrc, and nvm refuses NPM_CONFIG_PREFIX.
		{Name: "NPM_CONFIG_GLOBALCONFIG", Value: npmrc},
	}
	for word := range strings.FieldsSeq(installVars) {
		name, part, _ := strings.Cut(word, "=")
		env = append(env, spec.Var{Name: name, Value: filepath.Join(prefix, part)})
	}
	env = append(env, sources.Env...)
	t.files[npmrc] = []byte("prefix=" + strconv.Quote(prefix) + "\n" + sources.Npmrc)
	if sources.Condarc != "" {
		t.files[condarc] = []byte(sources.Condarc)
		env = append(env, spec.Var{Name: "CONDARC", Value: condarc})
	}
	return env
}

// userPackages shows the packages of what the host's "pip install --user" put in ~/.local/bin, behind those installed inside.
func userPackages(t *tree) {
	if t.leadsToVisible(t.RealHome + "/.local/bin") {
		for _, site := range expand(t.RealHome, ".local/lib/python*/site-packages") {
			if resolved, ok := t.show(site); ok {
				pth := filepath.Join(t.RealHome, installPrefix, "lib", filepath.Base(parent(site)), "site-packages/host.pth")
				t.files[pth] = []byte("import site; site.addsitedir(" + strconv.QuoteToASCII(resolved) + ")\n")
			}
		}
	}
}
