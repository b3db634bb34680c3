package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Setup describes the sandbox that an agent is about to start in.
type Setup struct {
	Spec *spec.Spec
	Host host.Host
	// Home is the private home, mounted at Host.RealHome. The sandbox can write it, so it is hostile.
	Home *os.Root
	// StandIns holds each secret's stand-in by its name.
	StandIns map[string]string
	// Withheld is listed in the description of the sandbox that the agent reads.
	Withheld Withheld
	// Safe leaves the agent's own permission prompts on.
	Safe bool
	Args []string
}

// Launch is the command that starts an agent, and what it adds to the sandbox.
type Launch struct {
	Argv    []string
	Env     []spec.Var
	Mounts  []layout.Mount
	Notices []string
}

// Command writes the agent's initial settings to the private home, and returns its command and environment. The result
// has no mounts.
func (p Profile) Command(setup Setup) (Launch, error) {
	if setup.Safe && p.noPrompts {
		return Launch{}, msg.WithHint(fmt.Errorf("--safe: %s has no permission prompts to leave on", p.Title),
			"leave it out; to approve the changes before they land, use --review")
	}
	p = p.ForSpec(setup.Spec)
	program, err := p.program(setup.Host)
	if err != nil {
		return Launch{}, err
	}
	endpoints, err := p.paidEndpoints(setup)
	if err != nil {
		return Launch{}, err
	}
	chosen := p.mergeSettings(setup, endpoints)
	args := p.insertFlags(slices.Concat(chosen.flags, setup.Spec.AgentSetup.Flags), setup.Args)
	launch := Launch{Argv: append([]string{program}, addOverrides(setup, args, chosen.overrides)...), Env: chosen.env}
	launch.Notices = p.carrySettings(setup)
	launch.Notices = append(launch.Notices, applySeeds(setup.Home, chosen.seeds)...)
	loginEnv, err := p.login.presentLogins(setup)
	if err != nil {
		launch.Notices = append(launch.Notices, "the agent may not find its login: "+msg.Escape(err.Error()))
	}
	launch.Env = append(launch.Env, loginEnv...)
	return launch, nil
}

// Mounts returns the mounts that give the agent its instructions and skills, and writes its initial memory. The result
// has no command.
func (p Profile) Mounts(setup Setup) (launch Launch) {
	p = p.ForSpec(setup.Spec)
	// Command reports an invalid base URL. Failing here would stop the sandbox for its other users too.
	endpoints, _ := p.paidEndpoints(setup)
	chosen := p.mergeSettings(setup, endpoints)
	builder := mountBuilder{host: setup.Host, home: setup.Home}
	for _, dir := range p.userDirs {
		builder.addDirectory(dir)
	}
	launch.Notices = p.addSetup(&builder, setup)
	userText := builder.readInstructions(p.instructions, p.promptFile)
	skillFile := filepath.Join(p.skillDir, skillName, "SKILL.md")
	memory, err := p.seedMemory(setup)
	if err != nil {
		launch.Notices = append(launch.Notices, "the agent's memory is not seeded: "+msg.Escape(err.Error()))
	}
	configText := strings.Join(append(slices.Clone(setup.Spec.Instructions), ""), "\n\n")
	if p.promptFile != "" {
		builder.addFile(p.promptFile, userText+configText+prompt(setup, filepath.Join(setup.Host.RealHome, skillFile))+chosen.note+memory)
	} else if configText+memory != "" {
		launch.Notices = append(launch.Notices, p.Title+" does not get the instructions and memory of paddock.mod, since its agent block has no instructions line")
	}
	builder.addFile(skillFile, skill(setup))
	for _, dir := range p.userDirs {
		builder.removeStaleMountPoints(dir.inHome())
	}
	builder.dropMountsIn(setup.Spec.Workspace)
	for _, share := range setup.Spec.Shares {
		builder.dropMountsIn(share.Guest)
	}
	launch.Mounts = builder.mounts
	launch.Notices = append(launch.Notices, builder.noticeSummary()...)
	return launch
}

// insertFlags inserts flags into the user's arguments, at the position where the agent's parser accepts them.
func (p Profile) insertFlags(flags, args []string) []string {
	for i, arg := range beforeDoubleDash(args) {
		// After a flag, the word may be that flag's value, as in "-p update".
		if i > 0 && slices.Contains(p.valueFlags, args[i-1]) {
			continue
		}
		switch {
		case slices.Contains(p.flagsAfter, arg):
			return slices.Concat(args[:i+1], flags, args[i+1:])
		case slices.Contains(p.flagless, arg):
			return args
		case !strings.HasPrefix(arg, "-"):
			return slices.Concat(flags, args)
		}
	}
	return slices.Concat(flags, args)
}
