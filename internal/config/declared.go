package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// DeclaredAgents returns the agents that the user's own file declares, for a caller that has no sandbox. It does not
// check trust, so a start must take them from its Config.
func DeclaredAgents(h host.Host) ([]spec.Agent, error) {
	path := filepath.Join(store.ConfigDir(h), FileName)
	f, err := parseFile(path, path, "")
	if f == nil {
		return nil, err
	}
	return parseAgents(f.Agents)
}

// DeclaredAgents returns the agents that the user's own file declares.
func (c *Config) DeclaredAgents() []spec.Agent {
	for _, f := range c.Files {
		if len(f.agents) > 0 {
			return f.agents
		}
	}
	return nil
}

// readAgents sets f.agents. An agent chooses a program, and where keys go, so no project may declare one. No profile may
// either, because the verbs are settled before --profile is read.
func (f *File) readAgents() (err error) {
	if len(f.Agents) > 0 && (f.Project || f.suffix != "") {
		return msg.WithHint(f.Agents[0].Pos.Wrap(errors.New("this file cannot declare an agent")), userFileOnlyHint)
	}
	f.agents, err = parseAgents(f.Agents)
	return err
}

func parseAgents(blocks []modfile.Block) (agents []spec.Agent, err error) {
	for _, block := range blocks {
		if err := checkAgentName(block.Name); err != nil {
			return nil, block.Pos.Wrap(err)
		}
		declared := spec.Agent{Name: block.Name}
		for _, e := range block.Entries {
			if err := addAgentLine(&declared, e); err != nil {
				return nil, e.Pos.Wrap(err)
			}
		}
		if slices.ContainsFunc(declared.Keys, func(k spec.AgentKey) bool { return slices.Contains(declared.Env, k.Variable) }) {
			return nil, msg.WithHint(block.Pos.Wrap(errors.New("env would pass a key's value inside")), "name that variable only in its key line")
		}
		agents = append(agents, declared)
	}
	return agents, nil
}

// ReservedNames lists the words that cannot name a declared agent: paddock's other verbs, and the default agent.
func ReservedNames() []string {
	return strings.Fields(`default help completion version run shell exec mcp up attach down sync pause snapshot resume destroy
		list ls status watch work worktree pr diff log checkpoint undo restore why net forward init trust config policy namespace
		apply auth image doctor verify`)
}

func checkAgentName(name string) error {
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return msg.WithHint(fmt.Errorf("%q cannot be an agent's name", name), "use the name of its program, in small letters, digits and -")
	}
	if _, builtIn := agent.Lookup(name); builtIn {
		return msg.WithHint(fmt.Errorf("the agent %s is built in", name), "delete this block")
	}
	if slices.Contains(ReservedNames(), name) {
		return msg.WithHint(fmt.Errorf("paddock has another use for the word %s", name), "link the program to another name, and declare that")
	}
	return nil
}

// addAgentLine checks one line of an agent block, and adds it to a.
func addAgentLine(a *spec.Agent, e modfile.Entry) (err error) {
	value := e.Args[0]
	switch e.Key {
	case modfile.AgentTitle:
		a.Title = msg.Escape(value)
	case modfile.AgentKey:
		var key spec.AgentKey
		key, err = parseAgentKey(e.Args)
		a.Keys = append(a.Keys, key)
	case modfile.AgentAllow:
		err = checkAgentHost(value)
		a.Hosts = append(a.Hosts, value)
	case modfile.AgentEnv:
		err = checkVariable(value)
		a.Env = append(a.Env, value)
	case modfile.AgentFlags:
		a.Flags = append(a.Flags, value)
	case modfile.AgentPromptsOff:
		a.PromptsOff = append(a.PromptsOff, value)
	case modfile.AgentResume:
		a.Resume = append(a.Resume, value)
	case modfile.AgentInstructions:
		a.Instructions, err = pathInHome(value)
	case modfile.AgentSkills:
		a.Skills, err = pathInHome(value)
	case modfile.AgentConversations:
		value, err = pathInHome(value)
		a.Conversations = append(a.Conversations, value)
	}
	return err
}

// parseAgentKey parses VARIABLE HOST [URL_VARIABLE].
func parseAgentKey(args []string) (spec.AgentKey, error) {
	key := spec.AgentKey{Variable: args[0], Host: args[1]}
	err := cmp.Or(checkVariable(key.Variable), checkAgentHost(key.Host))
	if len(args) > 2 {
		key.URLVariable = args[2]
		err = cmp.Or(err, checkVariable(key.URLVariable))
	}
	return key, err
}

// checkVariable does not repeat a word that is no variable's name, because it may be a key.
func checkVariable(name string) error {
	if !modfile.IsVariable(name) {
		return msg.WithHint(errors.New("a variable's name belongs here"), "use letters, digits and _")
	}
	return nil
}

// checkAgentHost accepts a name with an optional port, as a secret's host is written.
func checkAgentHost(name string) error {
	if _, err := policy.ParseSecretHost(name); err != nil {
		return msg.WithHint(fmt.Errorf("%q is not the name of a host", msg.Clip(name)), "write one such as api.example.com or *.example.com:8443")
	}
	return nil
}

// pathInHome converts ~/PATH to a path that is relative to the home.
func pathInHome(path string) (string, error) {
	inside, found := strings.CutPrefix(path, "~/")
	if !found || !filepath.IsLocal(inside) || filepath.Clean(inside) == "." {
		return "", msg.WithHint(fmt.Errorf("%q is not a path in the home directory", msg.Clip(path)), "write ~/PATH")
	}
	return filepath.Clean(inside), nil
}
