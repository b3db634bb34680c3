package diff

import (
	"encoding/json"
	"path"
	"reflect"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A concern is a kind of file that the user's machine, their CI or an agent acts on, so that a change to it needs a
// close look.
type concern struct {
	reason string
	// patterns are lower-case globs, separated by spaces. Each matches a file or one of its parent directories, at any
	// depth.
	patterns string
	// fields, if set, lists keys of a JSON object. The concern then applies only if one of their values has changed.
	fields string
}

// concerns lists the files that deserve a close look but are not protected. Protected names are in package rules. The
// first concern that matches gives the reason.
func concerns() []concern {
	return []concern{
		{reason: "runs in CI", patterns: `.github/workflows .github/actions action.yml action.yaml .gitlab-ci.yml .gitlab/ci .circleci .buildkite
			.travis.yml .drone.yml .woodpecker* .cirrus.yml .gitea/workflows .forgejo/workflows jenkinsfile* azure-pipelines*.yml
			bitbucket-pipelines.yml appveyor.yml .appveyor.yml cloudbuild.yaml buildspec.yml .goreleaser.y*ml`},
		{reason: "its scripts changed", patterns: "package.json composer.json", fields: "scripts"},
		{reason: "its tasks changed", patterns: "deno.json deno.jsonc", fields: "tasks"},
		{reason: rules.ReasonHook, patterns: "package.json", fields: "husky lint-staged simple-git-hooks pre-commit"},
		{reason: rules.ReasonHook, patterns: `.huskyrc* .githooks .overcommit.yml
			.lintstagedrc* lint-staged.config.* .simple-git-hooks*`},
		{reason: "runs with a build", patterns: `makefile gnumakefile makefile.* *.mk justfile .justfile taskfile.y*ml rakefile *.rake magefile.go
			cmakelists.txt *.cmake meson.build configure configure.ac build.rs build.zig setup.py noxfile.py tox.ini conftest.py *.gradle *.gradle.kts
			gradlew mvnw gradle/wrapper .mvn pom.xml build.sbt mix.exs *.bazel *.bzl .bazelrc gulpfile.* gruntfile.* binding.gyp
			dockerfile dockerfile.* containerfile compose.y*ml docker-compose*.y*ml vagrantfile`},
		{reason: rules.ReasonPackages, patterns: `.yarnrc* .yarn/releases .yarn/plugins .pnpmfile.*js gemfile *.gemspec
			brewfile podfile pip.conf`},
		{reason: rules.ReasonOpening, patterns: "flake.nix shell.nix .dir-locals.el"},
		{reason: rules.ReasonAgent, patterns: `claude.md claude.local.md agents.md agents.override.md gemini.md skill.md .claude .codex .gemini
			.opencode .agents .cursorrules .windsurf .windsurfrules .clinerules .roo .continue .aider.conf.yml
			.github/copilot-instructions.md .github/instructions .github/prompts .github/agents .github/skills`},
		{reason: "can hide files from a review", patterns: ".gitignore .ignore .rgignore"},
		{reason: "steers git's filters and diffs", patterns: ".gitattributes .lfsconfig"},
		{reason: "says where submodules come from", patterns: ".gitmodules"},
	}
}

// A classifier finds the concern that applies to a path.
type classifier []concernPattern

// A concernPattern is one pattern of a concern, split at its slashes.
type concernPattern struct {
	concern
	parts []string
}

func newClassifier() (patterns classifier) {
	for _, c := range concerns() {
		for pattern := range strings.FieldsSeq(c.patterns) {
			patterns = append(patterns, concernPattern{c, strings.Split(pattern, "/")})
		}
	}
	return patterns
}

// reasonForPath returns the reason to look closely at a path, or "". Names are folded, as some file systems do. differs
// is called only for a concern that has fields.
func (c classifier) reasonForPath(name string, differs func(fields []string) bool) string {
	if reason := rules.Reason(name); reason != "" {
		return reason
	}
	// Fold cuts a name at a colon, which only NTFS does, so also try the whole name in lower case.
	folded, lower := strings.Split(rules.Fold(name), "/"), strings.Split(strings.ToLower(name), "/")
	for _, pattern := range c {
		if (pattern.matches(folded) || pattern.matches(lower)) && (pattern.fields == "" || differs(strings.Fields(pattern.fields))) {
			return pattern.reason
		}
	}
	return ""
}

func (p concernPattern) matches(parts []string) bool {
	for ; len(parts) >= len(p.parts); parts = parts[1:] {
		match := true
		for i := 0; match && i < len(p.parts); i++ {
			match, _ = path.Match(p.parts[i], parts[i]) // the patterns are well formed
		}
		if match {
			return true
		}
	}
	return false
}

// fieldsDiffer reports whether any of the given keys differs between two JSON objects. Invalid JSON counts as
// different, because another parser may accept it.
func fieldsDiffer(before, after []byte, fields []string) bool {
	var sides [2]map[string]any
	for i, content := range [][]byte{before, after} {
		if len(content) > 0 && json.Unmarshal(content, &sides[i]) != nil {
			return true
		}
	}
	for _, field := range fields {
		if !reflect.DeepEqual(sides[0][field], sides[1][field]) {
			return true
		}
	}
	return false
}

// maxHops is how many links Linux follows in one path.
const maxHops = 40

// linkEscapes reports whether the symlink name, which points at to, leads outside root or into .git, directly or
// through other links. target returns the target of a path under root, if that path is a symlink.
//
// It cannot use filepath.EvalSymlinks, because the link may not have landed yet, its target may not exist, and every
// directory on the way has to be checked.
func linkEscapes(root, name, to string, target func(name string) (string, bool)) bool {
	dir := path.Dir(name)
	var rest []string // the path elements that remain to be resolved
	hops := 0
	isLink := true
	for isLink || len(rest) > 0 {
		if isLink {
			hops++
			if hops > maxHops {
				return true
			}
			if path.IsAbs(to) {
				var inside bool
				if to, inside = strings.CutPrefix(to+"/", root+"/"); !inside {
					return true
				}
				dir = "."
			}
			rest = append(strings.Split(to, "/"), rest...)
		}
		next := path.Join(dir, rest[0])
		rest = rest[1:]
		if next == ".." || rules.IsGitName(path.Base(next)) {
			return true
		}
		if to, isLink = target(next); !isLink {
			dir = next
		}
	}
	return false
}
