// Package usersetup reads how the user has set an agent up on the host, and works out the version that a sandbox gets:
// the settings with stand-ins in place of credentials, the scripts and plugins that they name, and the hosts and
// secrets that they need. It reads only the user's own files for that, and never writes to the host.
//
// Start at [Read]. Each agent's files are described in a file of its name. [Merge] brings the result into a sandbox's
// home, and [Mounts] shows the scripts and plugins there.
package usersetup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/charset"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A Kind names a layout of settings files. The zero Kind has no files.
type Kind uint8

// The agents whose settings are understood.
const (
	Claude Kind = iota + 1
	Codex
	OpenCode
	Gemini
)

// A Project says which of the user's per-project settings apply.
type Project struct {
	// Workspace and Dir are those of the Spec. Checkout is the main worktree of the workspace's repository.
	Workspace, Dir, Checkout string
}

func (p Project) has(dir string) bool {
	return dir != "" && slices.Contains([]string{p.Workspace, p.Dir, p.Checkout}, dir)
}

// Options says whose set-up to read, and what the user has decided about it.
type Options struct {
	Kind Kind
	// Agent is the agent's verb, which starts the names of its secrets.
	Agent   string
	Host    host.Host
	Project Project
	// Args are the agent's arguments, which may select a profile of settings.
	Args []string
	// IsKey reports whether the agent takes the key for a model's API from a variable, and IsBaseURL whether it takes
	// the API's address from it.
	IsKey, IsBaseURL func(variable string) bool
	// Reach returns the address at which a sandbox reaches the server of a URL, and the route if it needs one. label
	// names that route.
	Reach func(label, url string) (address string, route *spec.Route, err error)
	// Accepts reports whether the user has agreed to a grant.
	Accepts func(Grant) bool
	// Bound names the secrets that the sandbox has anyway.
	Bound []string
}

// A Setup is what a sandbox gets of the user's set-up.
type Setup struct {
	spec.AgentSetup
	// Grants lists all that needs the user's consent, and Accepted those of them that have it.
	Grants, Accepted []Grant
	// Given is added to the host's environment for the agent's profile. It holds the routing, and no credential.
	Given []spec.Var
	// Keys says where the settings take the keys for a model's API from.
	Keys []Key
	// APISecrets go wherever the agent's main API is, so they have no hosts yet.
	APISecrets []spec.Secret
	// Unbound holds, by the name that --secret takes, the credentials whose host is not known.
	Unbound map[string]string
	// Credentials holds the value of every credential that was met, whether or not it became a secret.
	Credentials []string
	// Env holds the harmless variables that the settings refer to.
	Env []spec.Var
	// Notices name the files that cannot be read, and are shown at every start.
	Notices []string
}

// A Grant is access that a part of the set-up needs.
type Grant struct {
	// Text completes "paddock can ...".
	Text string
	// Address is the host to allow, if any. If Private is set, it may be on the user's own network.
	Address string
	Private bool
	Route   *spec.Route
	Secrets []spec.Secret
	// Command is what runs on the host, if anything does.
	Command string
	// ForModel marks what the agent needs to reach a model, which it keeps under --no-network.
	ForModel bool
}

// Terms lists all that a yes to the grant covers. It holds no credential's value.
func (g Grant) Terms() []string {
	terms := []string{g.Text, g.Address, g.Command}
	for _, secret := range g.Secrets {
		terms = append(terms, secret.Name)
	}
	return terms
}

// A Key supplies one of the variables for which Options.IsKey is true. If Value, From and Command are all empty, the
// variable counts as not set.
type Key struct {
	Variable string
	Value    string
	// From names the host's variable, or the stored key, that holds the value.
	From string
	// Command prints the value.
	Command string
}

// A reader collects a Setup.
type reader struct {
	Options
	out Setup
	// dir is the agent's directory on the host, and insideDir its path relative to the home inside.
	dir, insideDir string
	// trees holds the settings for the sandbox, by their path relative to the home.
	trees map[string]any
	// flagSettings holds the settings in the user's own file that Claude Code's --settings names, if any.
	flagSettings object
	// env holds the variables that the settings themselves set.
	env map[string]string
	// names holds the value of each secret that has been named so far.
	names map[string]string
	// loggedIn names the MCP servers to which the user has logged in with OAuth.
	loggedIn []string
}

// Read reads the user's set-up. It cannot fail: whatever is not understood is left out, and named in the result.
func Read(o Options) Setup {
	r := &reader{Options: o, trees: map[string]any{}, env: map[string]string{}, names: map[string]string{}}
	r.out.Unbound = map[string]string{}
	switch o.Kind {
	case Claude:
		r.readClaude()
	case Codex:
		r.readCodex()
	case OpenCode:
		r.readOpenCode()
	case Gemini:
		r.readGemini()
	default:
		return r.out
	}
	r.out.Agent = o.Agent
	for _, name := range sortedKeys(r.trees) {
		tree, _ := r.sweep("~/"+name, "", r.trees[name])
		content, _ := json.Marshal(tree) // It was decoded from JSON.
		r.out.Files = append(r.out.Files, spec.AgentFile{Name: name, JSON: content})
	}
	if r.flagSettings != nil {
		tree, _ := r.sweep("the file of --settings", "", r.flagSettings)
		r.out.FlagSettings, _ = json.Marshal(tree)
	}
	r.out.Paths = slices.DeleteFunc(r.out.Paths, r.refusesFile)
	return r.out
}

// locate sets the agent's directory, which is at $variable/subdir on the host if that variable is set.
func (r *reader) locate(inside, variable, subdir string) {
	r.insideDir = inside
	r.dir = filepath.Join(r.Host.RealHome, inside)
	if moved := r.Host.Getenv(variable); filepath.IsAbs(moved) {
		r.dir = filepath.Join(moved, subdir)
	}
}

// load reads a file in the agent's directory. See loadFrom.
func (r *reader) load(name string) object {
	return r.loadFrom(filepath.Join(r.dir, name), filepath.Join(r.insideDir, name))
}

// loadFrom reads a settings file, which the sandbox gets at inside with all later changes to the result. It returns nil
// if the file is missing or damaged, or holds a list.
func (r *reader) loadFrom(path, inside string) object {
	tree, err := r.parseFile(path)
	_, isList := tree.([]any)
	if isList && (r.Kind != Gemini || filepath.Base(inside) != "keybindings.json") {
		err = errNotSettings
	}
	switch {
	case safefs.IsGone(err):
		return nil
	case err != nil:
		r.out.Files = append(r.out.Files, spec.AgentFile{Name: inside})
		r.reportUnusable(path, err)
		return nil
	}
	r.trees[inside] = tree
	settings, _ := tree.(object)
	return settings
}

// reportUnusable tells the user that a settings file stays outside.
func (r *reader) reportUnusable(path string, err error) {
	r.out.Notices = append(r.out.Notices, msg.Escape(fmt.Sprintf("%s is not brought along: %v", r.short(path), reason(err))))
	r.closeIfRouted(path)
}

func (r *reader) parseFile(path string) (any, error) {
	data, err := r.readFile(path, maxFile)
	if err != nil {
		return nil, err
	}
	return parse(path, data)
}

// readFile reads one of the user's files, unless a sandbox could have written it.
func (r *reader) readFile(path string, limit int64) ([]byte, error) {
	source, _, err := r.Host.Resolve(path)
	if err != nil {
		return nil, err
	}
	return safefs.ReadFile(os.OpenFile, source, limit)
}

// projectSettings returns the settings in one of the project's files, or nil. They are hostile, so nothing may be
// granted for them.
func (r *reader) projectSettings(name string) object {
	root, err := os.OpenRoot(r.Project.Workspace)
	if err != nil {
		return nil
	}
	defer root.Close()
	data, _ := safefs.ReadFile(root.OpenFile, name, maxTOML) // The agent reports a damaged file itself.
	tree, _ := parse(name, data)
	settings, _ := tree.(object)
	return settings
}

// closedURL is a base URL that leads nowhere. RFC 2606 keeps .invalid out of the DNS.
const closedURL = "https://settings-not-read.invalid"

// closeIfRouted keeps the agent from its provider if a file that cannot be used seems to name another server. Without
// that, one stray comma would send code that is meant for a company's gateway to the provider.
func (r *reader) closeIfRouted(path string) {
	data, _ := safefs.ReadFile(os.OpenFile, path, maxFile) // A file that cannot be read gives no sign.
	text := charset.Decode(data)
	routesClaude := strings.Contains(text, "ANTHROPIC_BASE_URL") || strings.Contains(text, "CLAUDE_CODE_USE_")
	var variables []string
	switch {
	case r.Kind == Claude && routesClaude && filepath.Base(path) != ".claude.json":
		variables = []string{"ANTHROPIC_BASE_URL"}
	case r.Kind == Codex && strings.Contains(text, "base_url"):
		variables = []string{"OPENAI_BASE_URL"}
	case r.Kind == OpenCode && strings.Contains(text, "baseURL"):
		variables = []string{"ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"}
	}
	for _, variable := range variables {
		r.closeRouting(variable, r.short(path)+" may name a gateway")
	}
}

// closeRouting points a base URL nowhere, unless the user has exported one.
func (r *reader) closeRouting(variable, why string) {
	if r.Host.Getenv(variable) != "" {
		return
	}
	r.give(variable, closedURL)
	r.out.Notices = append(r.out.Notices, msg.Escape(why+", so nothing is sent to the provider; correct that, or export "+variable))
}

func (r *reader) give(variable, value string) {
	r.out.Given = append(r.out.Given, spec.Var{Name: variable, Value: value})
}

// grant records that the set-up needs g, and reports whether the user has agreed.
func (r *reader) grant(g Grant) bool {
	accepted := r.Accepts(g)
	if slices.ContainsFunc(r.out.Grants, func(other Grant) bool { return slices.Equal(other.Terms(), g.Terms()) }) {
		return accepted
	}
	r.out.Grants = append(r.out.Grants, g)
	if accepted {
		r.out.Accepted = append(r.out.Accepted, g)
	}
	return accepted
}

// leaveOut names something that cannot come along.
func (r *reader) leaveOut(format string, args ...any) {
	line := msg.Escape(fmt.Sprintf(format, args...))
	if !slices.Contains(r.out.LeftOut, line) {
		r.out.LeftOut = append(r.out.LeftOut, line)
	}
}

// drop removes settings that cannot work inside, and names those that were there.
func (r *reader) drop(settings object, why string, keys ...string) {
	for _, key := range keys {
		if settings[key] != nil {
			r.leaveOut("%s: %s", key, why)
		}
		delete(settings, key)
	}
}

// section returns the object at a key, or nil. Any other value there is not understood, and is left out.
func (r *reader) section(parent object, key string) object {
	child, ok := parent[key].(object)
	if !ok {
		r.drop(parent, "it has a form that paddock does not know", key)
	}
	return child
}

// short spells a path in the home with a tilde.
func (r *reader) short(path string) string { return shorten(r.Host, path) }

func shorten(h host.Host, path string) string {
	if rest, ok := strings.CutPrefix(path, h.RealHome+"/"); ok {
		return "~/" + rest
	}
	return path
}

// reason strips the path from an error, for a message that names the path itself.
func reason(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
