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
func (p Profile) Command(s Setup) (Launch, error) {
	if s.Safe && p.noPrompts {
		return Launch{}, msg.WithHint(fmt.Errorf("--safe: %s has no permission prompts to leave on", p.Title),
			"leave it out; to approve the changes before they land, use --review")
	}
	p = p.ForSpec(s.Spec)
	program, err := p.program(s.Host)
	if err != nil {
		return Launch{}, err
	}
	endpoints, err := p.paidEndpoints(s)
	if err != nil {
		return Launch{}, err
	}
	chosen := p.mergeSettings(s, endpoints)
	args := p.insertFlags(slices.Concat(chosen.flags, s.Spec.AgentSetup.Flags), s.Args)
	l := Launch{Argv: append([]string{program}, addOverrides(args, chosen.overrides)...), Env: chosen.env}
	l.Notices = p.carrySettings(s)
	l.Notices = append(l.Notices, applySeeds(s.Home, chosen.seeds)...)
	loginEnv, err := p.login.presentLogins(s)
	if err != nil {
		l.Notices = append(l.Notices, "the agent may not find its login: "+msg.Escape(err.Error()))
	}
	l.Env = append(l.Env, loginEnv...)
	return l, nil
}

// Mounts returns the mounts that give the agent its instructions and skills, and writes its initial memory. The result
// has no command.
func (p Profile) Mounts(s Setup) (l Launch) {
	p = p.ForSpec(s.Spec)
	// Command reports an invalid base URL. Failing here would stop the sandbox for its other users too.
	endpoints, _ := p.paidEndpoints(s)
	chosen := p.mergeSettings(s, endpoints)
	b := mountBuilder{host: s.Host, home: s.Home}
	for _, dir := range p.userDirs {
		b.addDirectory(dir)
	}
	l.Notices = p.addSetup(&b, s)
	userText := b.readInstructions(p.instructions, p.promptFile)
	skillFile := filepath.Join(p.skillDir, skillName, "SKILL.md")
	memory, err := p.seedMemory(s)
	if err != nil {
		l.Notices = append(l.Notices, "the agent's memory is not seeded: "+msg.Escape(err.Error()))
	}
	configText := strings.Join(append(slices.Clone(s.Spec.Instructions), ""), "\n\n")
	if p.promptFile != "" {
		b.addFile(p.promptFile, userText+configText+prompt(s, filepath.Join(s.Host.RealHome, skillFile))+chosen.note+memory)
	} else if configText+memory != "" {
		l.Notices = append(l.Notices, p.Title+" does not get the instructions and memory of paddock.mod, since its agent block has no instructions line")
	}
	b.addFile(skillFile, skill(s))
	for _, dir := range p.userDirs {
		b.removeStaleMountPoints(dir.inHome())
	}
	b.dropMountsIn(s.Spec.Workspace)
	for _, share := range s.Spec.Shares {
		b.dropMountsIn(share.Guest)
	}
	l.Mounts = b.mounts
	l.Notices = append(l.Notices, b.noticeSummary()...)
	return l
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
