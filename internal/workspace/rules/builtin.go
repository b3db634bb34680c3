package rules

import (
	"slices"
	"strings"
	"sync"
)

// The reasons for which a path is protected. Each continues a sentence that starts with the path.
const (
	ReasonHook     = "runs as a git hook"
	ReasonPackages = "steers a package manager"
	ReasonOpening  = "runs when a shell or an editor opens the project"
	ReasonAgent    = "instructs an agent"
	ReasonSandbox  = "shapes the sandbox"
	ReasonVCS      = "steers a version control tool"
	ReasonDotenv   = "sets variables for programs on your machine"
	ReasonAsked    = "is protected by your settings"
	ReasonFound    = "is named by git's config or by a protected link"
)

// protectedNames lists what a tool on the host runs on its own. The names are folded and separated by spaces.
// Each applies at any depth, and covers what is below it. Only its last part may hold a wildcard, which is one "*".
func protectedNames() []struct{ reason, names string } {
	return []struct{ reason, names string }{
		{ReasonSandbox, `paddock.mod paddock.mod.* clawk.mod clawk.mod.* .srt-settings.json .fence.json fence.json fence.jsonc .nono .sandbox.toml`},
		{ReasonAgent, `.mcp.json .claude/settings.json .claude/settings.local.json .claude/hooks .claude/agents .claude/skills .claude/commands
			.codex/config.toml .codex/hooks.json .codex/rules .gemini/settings.json .gemini/agents .gemini/.env .gemini/sandbox*
			opencode.json opencode.jsonc tui.json tui.jsonc .opencode/plugin .opencode/plugins .opencode/tool .opencode/tools
			.cursor .github/hooks .github/copilot .github/extensions .github/mcp.json .github/lsp.json .pi`},
		{ReasonOpening, `.envrc .envrc.* .vscode .idea .zed *.code-workspace .devcontainer .devcontainer.json .nvim.lua .nvimrc .exrc
			mise.toml mise.*.toml .mise.toml .mise.*.toml .miserc.toml .rtx.toml .mise mise/config*.toml mise/conf.d .config/mise`},
		{ReasonHook, `.husky .pre-commit-config.yaml .pre-commit-config.yml prek.toml lefthook*.yml lefthook*.yaml lefthook*.toml
			lefthook*.json lefthook*.jsonc .lefthook*`},
		{ReasonPackages, `.npmrc .cargo/config*`},
		{ReasonVCS, `.jj .hg/hgrc .hg/hgrc-not-shared .sl/config`},
	}
}

// A builtIn is one of the protectedNames, parsed for matching.
type builtIn struct {
	text, reason string
	// parent, if set, is the name of the directory that it must be in.
	parent string
	// name is its last part. prefix and suffix are the text before and after the "*". Without one, prefix is the whole name.
	name, prefix, suffix string
}

// A builtInIndex finds the protected name that matches a file's name, without trying them all.
type builtInIndex struct {
	all []builtIn
	// byFirst lists, for each first byte of a file's name, the protected names that could match it.
	byFirst [256][]*builtIn
}

var builtIns = sync.OnceValue(func() *builtInIndex {
	index := &builtInIndex{}
	for _, group := range protectedNames() {
		for text := range strings.FieldsSeq(group.names) {
			protected := builtIn{text: text, reason: group.reason, name: text}
			if parent, name, ok := strings.Cut(text, "/"); ok {
				protected.parent, protected.name = parent, name
			}
			protected.prefix, protected.suffix, _ = strings.Cut(protected.name, "*")
			index.all = append(index.all, protected)
		}
	}
	for i := range index.all {
		protected := &index.all[i]
		for first := range index.byFirst {
			if protected.prefix == "" || protected.prefix[0] == byte(first) {
				index.byFirst[first] = append(index.byFirst[first], protected)
			}
		}
	}
	return index
})

func (b *builtIn) matches(name string) bool {
	if len(b.prefix) == len(b.name) {
		return name == b.name
	}
	return len(name) >= len(b.name)-1 && strings.HasPrefix(name, b.prefix) && strings.HasSuffix(name, b.suffix)
}

func (b *builtIn) allowsParent(parent string) bool {
	return b.parent == "" || b.parent == parent || mayBeShortNameOf(parent, b.parent)
}

// find returns the protected name that matches name in a directory called parent, or nil. Both are folded.
func (index *builtInIndex) find(parent, name string) *builtIn {
	if name == "" {
		return nil
	}
	for _, candidate := range index.byFirst[name[0]] {
		if candidate.matches(name) && candidate.allowsParent(parent) {
			return candidate
		}
	}
	if _, _, isShort := cutShortName(name); isShort {
		for i := range index.all {
			if candidate := &index.all[i]; mayBeShortNameOf(name, candidate.name) && candidate.allowsParent(parent) {
				return candidate
			}
		}
	}
	return nil
}

// These are the values of an inDependenciesToo argument.
const (
	searchDependencies = true
	skipDependencies   = false
)

// firstBuiltIn returns the protected name nearest to the root in a folded path. A trailing slash marks a directory.
func firstBuiltIn(path string, inDependenciesToo bool) match {
	index, parent := builtIns(), ""
	for depth := 1; path != ""; depth++ {
		name, rest, isDir := strings.Cut(path, "/")
		if protected := index.find(parent, name); protected != nil {
			return match{depth: depth, builtIn: protected.text, reason: protected.reason}
		}
		if !isDir && isRealDotenv(name) {
			return match{depth: depth, builtIn: ".env*", reason: ReasonDotenv}
		}
		if isDir && !inDependenciesToo && isDependency(name) {
			break
		}
		parent, path = name, rest
	}
	return match{}
}

// Reason says why a path is on the built-in list, or returns "". Unlike [Rules.Protected] it looks into dependency
// directories too, since a review should flag such a file wherever it is.
func Reason(path string) string {
	var scratch foldBuffer
	return spellingsOf(&scratch, path).builtIn(searchDependencies).reason
}

// builtIn is firstBuiltIn for both folded spellings of a path.
func (s spellings) builtIn(inDependenciesToo bool) match {
	found := firstBuiltIn(s.folded, inDependenciesToo)
	if s.wasTrimmed() {
		found = found.orShallower(firstBuiltIn(s.caseFolded, inDependenciesToo))
	}
	return found
}

// leadsToBuiltIn reports whether a folded path ends in the parent directory of a protected name, such as .claude.
func leadsToBuiltIn(path string) bool {
	for {
		name, rest, isAbove := strings.Cut(path, "/")
		if !isAbove {
			return slices.ContainsFunc(builtInParents(), func(parent string) bool { return name == parent || mayBeShortNameOf(name, parent) })
		}
		if isDependency(name) {
			return false
		}
		path = rest
	}
}

var builtInParents = sync.OnceValue(func() []string {
	var parents []string
	for _, protected := range builtIns().all {
		if protected.parent != "" && !slices.Contains(parents, protected.parent) {
			parents = append(parents, protected.parent)
		}
	}
	return parents
})

// IsDependency reports whether a directory of this name holds installed packages.
// It goes by the name alone, since a sandbox could put a marker file anywhere.
func IsDependency(name string) bool {
	var scratch foldBuffer
	return isDependency(spellingsOf(&scratch, name).folded)
}

func isDependency(folded string) bool {
	switch folded {
	case "bower_components", "jspm_packages", ".pnpm-store", ".yarn", "vendor", "pods", ".terraform",
		"site-packages", "dist-packages", "__pypackages__", ".tox", ".nox", ".eggs", ".pixi":
		return true
	}
	// People and tools set these aside as node_modules.bak, and keep several as .venv-3.12.
	for _, name := range [...]string{"node_modules", ".venv", "venv"} {
		if rest, ok := strings.CutPrefix(folded, name); ok {
			continuesWord := rest != "" && 'a' <= rest[0] && rest[0] <= 'z'
			return !continuesWord
		}
	}
	return false
}

// IsBuild reports whether a directory of this name usually holds the output or the cache of a build.
func IsBuild(name string) bool {
	var scratch foldBuffer
	switch spellingsOf(&scratch, name).folded {
	case "target", "dist", "build", "_build", ".build", "out", "obj", "coverage", "dist-newstyle", "deriveddata", "zig-out", ".zig-cache",
		".next", ".nuxt", ".output", ".svelte-kit", ".angular", ".astro", ".turbo", ".parcel-cache", ".vite", ".docusaurus",
		"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".gradle", ".dart_tool", ".stack-work", ".direnv", ".cache":
		return true
	}
	return false
}
