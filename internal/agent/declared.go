package agent

import (
	"cmp"
	"path/filepath"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// declaredProfile returns the profile of an agent that the user has declared.
func declaredProfile(d spec.Agent) Profile {
	p := Profile{
		Name: d.Name, Title: cmp.Or(d.Title, d.Name),
		installCommand: "the command that its makers give",
		hosts:          d.Hosts,
		passedEnv:      d.Env,
		settings:       []setting{{flags: d.Flags}, {unless: safeMode, flags: d.PromptsOff}},
		skillDir:       cmp.Or(d.Skills, ".agents/skills"),
		conversations:  d.Conversations,
		resume:         d.Resume,
	}
	for i, k := range d.Keys {
		p.apis = append(p.apis, api{
			// The name becomes that of a route, which no other API may have.
			name: d.Name + "-" + strconv.Itoa(i+1), host: k.Host, keys: []key{{name: k.Variable}}, urlVar: k.URLVariable,
		})
	}
	inHome := func(path string) []configPath { return configDir{path: filepath.Dir(path)}.paths(filepath.Base(path)) }
	p.userDirs = inHome(p.skillDir)
	if d.Instructions != "" {
		p.instructions, p.promptFile = inHome(d.Instructions), d.Instructions
	}
	return p
}
