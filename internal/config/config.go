// Package config turns what the user asked for into a Spec.
package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// Flags are the command line's settings, as typed.
type Flags struct {
	Allow, Deny           []string
	NoNetwork             bool
	Secrets, Env, Shares  []string
	Protect, Mask, Expose []string
	Git                   string
	HostPorts, Publish    []string
	SSHAgent              bool
	Level                 string
	BestEffort, Nested    bool
	Memory, CPUs, PIDs    string
	TmpSize               string
	Timeout               time.Duration
}

// Request is what a Spec is made from.
type Request struct {
	// Dir is the directory that the user is in.
	Dir   string
	Flags Flags
	// Agent, if set, is what will run, with Args. Otherwise Args is the command, or empty for a shell.
	Agent *agent.Profile
	Args  []string
}

// Resolve checks a request, and returns its Spec and any notices for the user.
func Resolve(h host.Host, st store.Store, r Request) (*spec.Spec, []string, error) {
	s, err := resolvePlace(h, st, r)
	if err != nil {
		return nil, nil, err
	}
	h.Untrusted = append(s.Writable(), st.State)

	var needs agent.Needs
	if r.Agent != nil {
		if needs, err = r.Agent.Needs(h); err != nil {
			return nil, nil, err
		}
		s.Programs, s.Routes = []string{needs.Program}, needs.Routes
	} else if len(r.Args) > 0 && !strings.Contains(r.Args[0], "/") {
		if program, err := h.LookPath(r.Args[0]); err == nil {
			s.Programs = []string{program}
		}
	}
	asked, err := parseEach(r.Flags.Secrets, func(text string) (spec.Secret, error) { return parseSecret(h, text) })
	if err != nil {
		return nil, nil, err
	}
	env, err := parseEach(r.Flags.Env, func(text string) (spec.Var, error) { return parseVar(h, text) })
	if err != nil {
		return nil, nil, err
	}
	s.Secrets, s.AgentEnv, s.Env = joinSecrets(slices.Concat(needs.Secrets, asked)), needs.Env, env
	if err := checkSecretsStayOut(h, s, r.Args); err != nil {
		return nil, nil, err
	}
	if s.Layers, err = layers(r.Flags, needs, asked); err != nil {
		return nil, nil, err
	}
	if s.Level == spec.None {
		return s, nil, nil
	}
	return s, needs.Notices, nil
}

// resolvePlace settles all that does not depend on what will run.
func resolvePlace(h host.Host, st store.Store, r Request) (*spec.Spec, error) {
	s := new(spec.Spec)
	if err := resolveMachine(r.Flags, s); err != nil {
		return nil, err
	}
	if s.Level == spec.None {
		if err := checkUnwalled(r.Flags); err != nil {
			return nil, err
		}
	}
	ws, err := workspace.Find(h, r.Dir)
	if err != nil {
		return nil, err
	}
	s.Name, s.Workspace, s.Dir, s.GitDirs = store.NameFor(ws.Root), ws.Root, ws.Dir, ws.GitDirs
	if s.Shares, err = parseShares(h, s, r.Flags.Shares); err != nil {
		return nil, err
	}
	if err := checkShares(h, st, s); err != nil {
		return nil, err
	}
	if err := resolveGuards(h, r.Flags, s); err != nil {
		return nil, err
	}
	return s, resolvePorts(h, r.Flags, s)
}

func parseEach[T spec.Secret | spec.Var | spec.Share](texts []string, parse func(string) (T, error)) ([]T, error) {
	values := make([]T, len(texts))
	for i, text := range texts {
		var err error
		if values[i], err = parse(text); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// badFlag keeps the next step that cause already has, if any.
func badFlag(flag, value string, cause error, next string) error {
	return hint.With(fmt.Errorf("--%s %s: %w", flag, value, cause), cmp.Or(hint.Of(cause), next))
}
