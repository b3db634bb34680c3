package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Purpose says what a Spec is for.
type Purpose struct {
	// Agent, if set, is what will run, with Args. Otherwise Args is the command, if there is one.
	Agent *agent.Profile
	Args  []string
	// Looking is for a Spec that is only shown. A variable, a path or a socket that is missing is then no error.
	Looking bool
}

// A builder is a Spec in the making.
type builder struct {
	spec.Spec
	*Config
	Purpose
	notices []string

	// uses and layers hold the rules: those of named policies, and those of the sources, by the layer's name.
	uses   []policy.Layer
	layers map[string]*policy.Layer
	// shared has the setting of each of Shares, and copies those of the files to read once the shares are known.
	shared, copies []Setting
}

// Spec applies the settings, and returns the result and any notices for the user.
// It fails if a file is Untrusted.
func (c *Config) Spec(p Purpose) (*spec.Spec, []string, error) {
	if err := c.checkTrust(); err != nil {
		return nil, nil, err
	}
	return c.build(p)
}

// Check reports a mistake in the settings, trusted or not.
func (c *Config) Check() error {
	_, _, err := c.build(Purpose{Looking: true})
	return err
}

func (c *Config) build(p Purpose) (*spec.Spec, []string, error) {
	b := c.newBuilder(p)
	for _, s := range c.Effective() {
		if err := b.apply(s); err != nil {
			return nil, nil, err
		}
	}
	for _, step := range []func() error{b.checkLevel, b.checkMachine, b.checkCluster, b.resolveShares, b.keepOut, b.readCopies, b.addGivenFiles, b.addProgram, b.checkSecretsStayOut} {
		if err := step(); err != nil {
			return nil, nil, err
		}
	}
	if b.Level == spec.None {
		b.notices = nil
	}
	return &b.Spec, b.notices, nil
}

func (c *Config) newBuilder(p Purpose) *builder {
	ws := c.Workspace
	return &builder{
		Spec: spec.Spec{
			Name: c.ID.String(), Level: spec.Standard, Guards: spec.Guards{Git: spec.GitGuarded},
			Workspace: ws.Root, Dir: ws.Dir, GitDirs: ws.GitDirs, IdleTimeout: defaultIdleTimeout,
			Cluster: spec.Cluster{Linger: defaultLinger},
		},
		Config: new(*c), Purpose: p, layers: map[string]*policy.Layer{},
	}
}

func (b *builder) apply(s Setting) error {
	h := handlerOf(s.Key)
	if len(s.Args) < h.args {
		return s.fail(fmt.Errorf("%s lacks a value", s), "apply that file again")
	}
	return h.apply(b, s)
}

func (b *builder) notice(s Setting, message string) {
	b.notices = append(b.notices, msg.Escape(s.Pos.String()+": "+message))
}

// checkLevel refuses what needs a wall beside the setting that takes the wall away. Lower layers give way to it.
func (b *builder) checkLevel() error {
	level, _ := b.last(modfile.Level)
	if flag, ok := b.last(modfile.BestEffort); ok && b.Level != spec.Standard {
		return flag.fail(fmt.Errorf("only the standard level can fall back, and %s makes it %s", level.Pos, b.Level), "leave one of them out")
	}
	for _, s := range b.Settings {
		if b.Level == spec.None && !handlerOf(s.Key).unwalled && (s.Layer == level.Layer || s.isFlag()) {
			return s.fail(errors.New("that needs a wall, and level none has none"), "leave one of them out")
		}
	}
	return nil
}

// addProgram adds what the agent or the command needs, and completes the rules.
func (b *builder) addProgram() error {
	if b.Agent != nil {
		b.Auto = cmp.Or(b.Auto, spec.AutoByAgent)
		return b.addAgent()
	}
	if len(b.Args) > 0 && !strings.Contains(b.Args[0], "/") {
		if program, err := b.host.LookPath(b.Args[0]); err == nil {
			b.Programs = []string{program}
		}
	}
	b.stack(nil)
	return nil
}

// CheckNamespace says whether a namespace would be accepted, as far as that does not depend on a sandbox.
func CheckNamespace(block modfile.Block) error {
	b := new(Config).newBuilder(Purpose{Looking: true})
	for _, e := range block.Entries {
		if s := (Setting{Entry: e, dir: "/"}); e.Key != modfile.Use {
			if err := b.apply(s); err != nil {
				return err
			}
		}
	}
	return nil
}
