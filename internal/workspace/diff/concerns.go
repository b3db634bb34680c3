package diff

import (
	"encoding/json"
	"path"
	"reflect"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A concern is a kind of file that the user's machine, their CI or an agent acts on.
type concern struct {
	reason string
	// patterns are in lower case and apart by spaces. Each matches a file, or a directory above it, at any depth.
	patterns string
	// fields, if there are any, are the parts of a JSON object whose change counts.
	fields string
}

// concerns lists what is worth a look, but is not protected: those names are in package rules.
// It is in order: the first that fits gives the reason.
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

// A judge holds the concerns with their patterns taken apart.
type judge []rule

type rule struct {
	concern
	parts []string
}

func newJudge() (j judge) {
	for _, c := range concerns() {
		for pattern := range strings.FieldsSeq(c.patterns) {
			j = append(j, rule{c, strings.Split(pattern, "/")})
		}
	}
	return j
}

// byName gives the reason to look closely at a path, or "". Names are folded, as some file systems do.
// differs is asked only about a file of which some fields count.
func (j judge) byName(name string, differs func(fields []string) bool) string {
	if reason := rules.Reason(name); reason != "" {
		return reason
	}
	// Folding cuts a name at a colon, which only NTFS does, so the whole name is tried too.
	folded, lower := strings.Split(rules.Fold(name), "/"), strings.Split(strings.ToLower(name), "/")
	for _, r := range j {
		if (r.matches(folded) || r.matches(lower)) && (r.fields == "" || differs(strings.Fields(r.fields))) {
			return r.reason
		}
	}
	return ""
}

func (r rule) matches(parts []string) bool {
	for ; len(parts) >= len(r.parts); parts = parts[1:] {
		match := true
		for i := 0; match && i < len(r.parts); i++ {
			match, _ = path.Match(r.parts[i], parts[i]) // the patterns are well formed
		}
		if match {
			return true
		}
	}
	return false
}

// fieldsDiffer compares parts of two JSON objects. What cannot be read differs: another parser may make sense of it.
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

// leaves reports whether the link at name leads out of the tree at root or into .git, by itself or through
// other links. target returns where a path in the tree points, if it is a link.
func leaves(root, name, to string, target func(name string) (string, bool)) bool {
	dir, rest := path.Dir(name), []string(nil)
	for hops, follow := 0, true; follow || len(rest) > 0; {
		if follow {
			if hops++; hops > maxHops {
				return true
			} else if path.IsAbs(to) {
				var inside bool
				if to, inside = strings.CutPrefix(to+"/", root+"/"); !inside {
					return true
				}
				dir = "."
			}
			rest = append(strings.Split(to, "/"), rest...)
		}
		next := path.Join(dir, rest[0])
		if rest = rest[1:]; next == ".." || rules.IsGitName(path.Base(next)) {
			return true
		}
		if to, follow = target(next); !follow {
			dir = next
		}
	}
	return false
}
