package workspace

import (
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/layout"
)

// A pattern gives a guard to paths in any directory. Case is ignored, as some file systems do.
type pattern struct {
	// name is that of an entry in the directory. It may end in "*".
	name string
	// below, if set, is the guarded path within that entry.
	below string
	guard layout.Guard
}

var patterns = [...]pattern{
	{"paddock.mod", "", layout.Protect},
	{"paddock.mod.*", "", layout.Protect},
	{"clawk.mod", "", layout.Protect},
	{"clawk.mod.*", "", layout.Protect},
	{".mcp.json", "", layout.Protect},
	{".claude", "settings.json", layout.Protect},
	{".claude", "settings.local.json", layout.Protect},
	{".codex", "config.toml", layout.Protect},
	{".codex", "hooks.json", layout.Protect},
	{".gemini", "settings.json", layout.Protect},
	{"opencode.json", "", layout.Protect},
	{"opencode.jsonc", "", layout.Protect},
	{".opencode", "opencode.json", layout.Protect},
	{".opencode", "opencode.jsonc", layout.Protect},
	{".opencode", "plugin", layout.Protect},
	{".opencode", "plugins", layout.Protect},
	{".opencode", "tool", layout.Protect},
	{".opencode", "tools", layout.Protect},
	{".vscode", "", layout.Protect},
	{".idea", "", layout.Protect},
	{".devcontainer", "", layout.Protect},
	{".devcontainer.json", "", layout.Protect},
	{".envrc", "", layout.Protect},

	{".env", "", layout.Mask},
	{".env.*", "", layout.Mask},
	{".npmrc", "", layout.Mask},
	{".netrc", "", layout.Mask},
	{".pypirc", "", layout.Mask},
	{".pgpass", "", layout.Mask},
	{".aws", "", layout.Mask},
	{".kube", "", layout.Mask},
}

// exampleWords mark a name as that of an example, as in .env.example or .env.sample.local.
var exampleWords = [...]string{"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "schema"}

// dependencyDirs are not scanned. They are known by name alone, since a sandbox could put a marker file anywhere.
var dependencyDirs = [...]string{
	"node_modules", "bower_components", ".pnpm-store", ".yarn", ".next", ".nuxt",
	"vendor", "target", "Pods", ".gradle", ".terraform", ".direnv", ".cache",
	"venv", ".venv", "site-packages", "__pycache__", ".tox", ".nox", ".mypy_cache",
	".hg", ".svn", ".jj",
}

func (p pattern) matchesName(name string) bool {
	prefix, wild := strings.CutSuffix(p.name, "*")
	if len(name) < len(prefix) || !wild && len(name) > len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) {
		return false
	}
	if p.guard == layout.Mask {
		for word := range strings.SplitSeq(name[len(prefix):], ".") {
			if slices.Contains(exampleWords[:], strings.ToLower(word)) {
				return false
			}
		}
	}
	return true
}

// classify returns the guard that the patterns give to a clean path, or "". It looks at no file.
func classify(file string) layout.Guard {
	p, _ := patternFor(file)
	return p.guard
}

func patternFor(file string) (pattern, bool) {
	name, parent := path.Base(file), path.Base(path.Dir(file))
	for _, p := range patterns {
		if p.below == "" && p.matchesName(name) || p.below != "" && p.matchesName(parent) && strings.EqualFold(name, p.below) {
			return p, true
		}
	}
	return pattern{}, false
}
