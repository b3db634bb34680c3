package agent

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// conditions is a set of things that are true when an agent starts.
type conditions uint8

const (
	safeMode   conditions = 1 << iota // prompts stay on
	hasKey                            // a key is set
	hasBaseURL                        // a base URL is set
	hasLogin                          // a login is used, and is not passed as a key
)

// A setting is a piece of configuration that an agent gets when it starts. In its flags, variables and seeds, <dir>,
// <workspace>, <url> and <key-tail> are replaced with those values, each quoted as a JSON or TOML string.
type setting struct {
	// The setting applies only if all conditions in when are true, and none in unless is.
	when, unless conditions
	// The setting does not apply if the user gave any of these flags.
	overriddenBy []string

	flags []string
	env   []spec.Var
	seeds []seed
	// overrides go into the --settings flag, which wins over every settings file. Their file is not used.
	overrides []seed
	note      string // added to the sandbox's prompt
}

// keyTailLength is how many of a key's last characters Claude Code stores to remember that the key is approved.
const keyTailLength = 20

// mergeSettings combines all the settings that apply into one, with their placeholders replaced.
func (p Profile) mergeSettings(setup Setup, endpoints []endpoint) setting {
	var mode conditions
	if setup.Safe {
		mode = safeMode
	}
	var chosen setting
	all := mode
	for _, apiEndpoint := range endpoints {
		forAPI := mode
		if len(apiEndpoint.secrets) > 0 {
			forAPI |= hasKey
		}
		if apiEndpoint.byLogin {
			forAPI |= hasLogin
		}
		if apiEndpoint.url != "" {
			forAPI |= hasBaseURL
		}
		chosen.merge(apiEndpoint.settings, forAPI, setup.Args, placeholders(setup, apiEndpoint))
		all |= forAPI
	}
	chosen.merge(p.settings, all, setup.Args, placeholders(setup, endpoint{}))
	return chosen
}

// placeholders returns the replacer for the placeholders in a setting.
func placeholders(setup Setup, apiEndpoint endpoint) *strings.Replacer {
	var standIn string
	if len(apiEndpoint.secrets) > 0 {
		standIn = setup.StandIns[apiEndpoint.secrets[0].Name]
	}
	return strings.NewReplacer(
		"<dir>", quote(setup.Spec.Dir),
		"<workspace>", quote(setup.Spec.Workspace),
		"<url>", quote(apiEndpoint.url),
		"<key-tail>", quote(standIn[max(0, len(standIn)-keyTailLength):]))
}

// quote returns s as a string literal that is valid in both JSON and TOML.
func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string cannot fail
	return strings.ReplaceAll(string(quoted), "\x7f", `\u007f`)
}

// merge adds each of the settings that applies, given the known conditions and the user's arguments.
func (to *setting) merge(settings []setting, known conditions, args []string, fill *strings.Replacer) {
	for _, item := range settings {
		applies := known&item.when == item.when && known&item.unless == 0
		if !applies || hasFlag(args, item.overriddenBy) {
			continue
		}
		to.note += item.note
		to.overrides = append(to.overrides, item.overrides...)
		for _, flag := range item.flags {
			to.flags = append(to.flags, fill.Replace(flag))
		}
		for _, v := range item.env {
			to.env = append(to.env, spec.Var{Name: v.Name, Value: fill.Replace(v.Value)})
		}
		for _, filled := range item.seeds {
			filled.value = fill.Replace(filled.value)
			filled.keyPath = slices.Clone(filled.keyPath)
			for i, name := range filled.keyPath {
				// A placeholder becomes a quoted string, which this unquotes. Any other name fails to parse, and stays
				// as it is.
				_ = json.Unmarshal([]byte(fill.Replace(name)), &filled.keyPath[i])
			}
			to.seeds = append(to.seeds, filled)
		}
	}
}

// beforeDoubleDash returns the arguments that come before "--".
func beforeDoubleDash(args []string) []string {
	if end := slices.Index(args, "--"); end >= 0 {
		return args[:end]
	}
	return args
}

func hasFlag(args, names []string) bool {
	return slices.ContainsFunc(beforeDoubleDash(args), func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.Contains(names, name)
	})
}
