package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Setup is the sandbox that an agent is about to start in.
type Setup struct {
	Spec *spec.Spec
	Host host.Host
	// Home is the private home, mounted at Host.RealHome. The sandbox can write it, so it is hostile.
	Home *os.Root
	// StandIns holds each secret's stand-in by its name.
	StandIns map[string]string
	// Withheld is for the agent to read.
	Withheld Withheld
	// Safe leaves the agent's prompts on.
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

// facts is a set of things that are true of one start.
type facts uint8

const (
	safe    facts = 1 << iota // prompts stay on
	keyed                     // a key is set
	rebased                   // a base URL is set
)

// A setting is something that an agent is told when it starts. In its flags, variables and seeds,
// <dir>, <workspace>, <url> and <key-tail> stand for those values, each quoted as a JSON or TOML string.
type setting struct {
	// It applies if all of when and none of unless are true,
	when, unless facts
	// and the user gave none of these flags.
	yieldsTo []string

	flags []string
	env   []spec.Var
	seeds []seed
	note  string // added to the sandbox's prompt
}

// keyTail is how many of a key's last characters Claude Code keeps to know that it is approved.
const keyTail = 20

// Command seeds the private home and returns the command, with no mounts.
func (p Profile) Command(s Setup) (Launch, error) {
	program, err := p.In(s.Spec).program(s.Host)
	if err != nil {
		return Launch{}, err
	}
	endpoints, err := p.endpoints(s.Host)
	if err != nil {
		return Launch{}, err
	}
	chosen := p.choose(s, endpoints)
	l := Launch{Argv: append([]string{program}, p.arguments(chosen.flags, s.Args)...), Env: chosen.env}
	l.Notices = plant(s.Home, chosen.seeds)
	return l, nil
}

// Furnish returns the mounts that show the agent its instructions and skills, with no command.
func (p Profile) Furnish(s Setup) (l Launch) {
	// A base URL that is bad fails Command, and is no reason to keep others out of the sandbox.
	endpoints, _ := p.endpoints(s.Host)
	chosen := p.choose(s, endpoints)
	b := bringer{host: s.Host, home: s.Home}
	for _, dir := range p.brought {
		b.directory(dir)
	}
	own := b.instructions(p.instructions, p.promptFile)
	skillFile := filepath.Join(p.skillDir, skillName, "SKILL.md")
	memory, err := p.remember(s)
	if err != nil {
		l.Notices = append(l.Notices, "the agent's memory is not seeded: "+msg.Escape(err.Error()))
	}
	given := strings.Join(append(slices.Clone(s.Spec.Instructions), ""), "\n\n")
	b.file(p.promptFile, own+given+prompt(s, filepath.Join(s.Host.RealHome, skillFile))+chosen.note+memory)
	b.file(skillFile, skill(s))
	for _, dir := range p.brought {
		b.tidy(dir.inside())
	}
	b.keepOutOf(s.Spec.Workspace)
	for _, share := range s.Spec.Shares {
		b.keepOutOf(share.Guest)
	}
	l.Mounts = b.mounts
	l.Notices = append(l.Notices, b.summary()...)
	return l
}

// choose joins the settings that apply, with their values filled in.
func (p Profile) choose(s Setup, endpoints []endpoint) setting {
	var mode facts
	if s.Safe {
		mode = safe
	}
	var chosen setting
	all := mode
	for _, e := range endpoints {
		own := mode
		if len(e.secrets) > 0 {
			own |= keyed
		}
		if e.url != "" {
			own |= rebased
		}
		chosen.take(e.settings, own, s.Args, values(s, e))
		all |= own
	}
	chosen.take(p.settings, all, s.Args, values(s, endpoint{}))
	return chosen
}

func values(s Setup, e endpoint) *strings.Replacer {
	var standIn string
	if len(e.secrets) > 0 {
		standIn = s.StandIns[e.secrets[0].Name]
	}
	return strings.NewReplacer(
		"<dir>", quote(s.Spec.Dir),
		"<workspace>", quote(s.Spec.Workspace),
		"<url>", quote(e.url),
		"<key-tail>", quote(standIn[max(0, len(standIn)-keyTail):]))
}

// quote spells s so that JSON and TOML both read it.
func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string cannot fail
	return strings.ReplaceAll(string(quoted), "\x7f", `\u007f`)
}

func (to *setting) take(settings []setting, known facts, args []string, fill *strings.Replacer) {
	for _, s := range settings {
		if known&s.when != s.when || known&s.unless != 0 || hasFlag(args, s.yieldsTo) {
			continue
		}
		to.note += s.note
		for _, flag := range s.flags {
			to.flags = append(to.flags, fill.Replace(flag))
		}
		for _, v := range s.env {
			to.env = append(to.env, spec.Var{Name: v.Name, Value: fill.Replace(v.Value)})
		}
		for _, sd := range s.seeds {
			sd.value = fill.Replace(sd.value)
			sd.at = slices.Clone(sd.at)
			for i, name := range sd.at {
				// A name is kept unquoted, so only a filled-in one parses.
				_ = json.Unmarshal([]byte(fill.Replace(name)), &sd.at[i])
			}
			to.seeds = append(to.seeds, sd)
		}
	}
}

// options returns the arguments that come before "--".
func options(args []string) []string {
	if end := slices.Index(args, "--"); end >= 0 {
		return args[:end]
	}
	return args
}

func hasFlag(args, names []string) bool {
	return slices.ContainsFunc(options(args), func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.Contains(names, name)
	})
}

// arguments puts flags where the agent's parser takes them.
func (p Profile) arguments(flags, args []string) []string {
	for i, arg := range options(args) {
		// After a flag, the word may be that flag's value, as in "-p update".
		if i > 0 && slices.Contains(p.valued, args[i-1]) {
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
