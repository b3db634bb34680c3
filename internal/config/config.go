// Package config turns what the user asked for into a Spec.
package config

import (
	"cmp"
	"errors"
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
	Allow, Deny          []string
	NoNetwork            bool
	Secrets, Env, Shares []string
	Timeout              time.Duration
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
	if r.Flags.Timeout < 0 {
		return nil, nil, hint.With(errors.New("--timeout is negative"), "give a duration such as 90s or 1h30m")
	}
	ws, err := workspace.Find(h, r.Dir)
	if err != nil {
		return nil, nil, err
	}
	s := &spec.Spec{Name: store.NameFor(ws.Root), Workspace: ws.Root, Dir: ws.Dir, GitDirs: ws.GitDirs, Timeout: r.Flags.Timeout}
	if s.Shares, err = parseShares(h, s, r.Flags.Shares); err != nil {
		return nil, nil, err
	}
	if err := checkShares(h, st, s); err != nil {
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
	s.Secrets, s.Env = joinSecrets(slices.Concat(needs.Secrets, asked)), slices.Concat(needs.Env, env)
	if err := checkSecretsStayOut(h, s, r.Args); err != nil {
		return nil, nil, err
	}
	if s.Layers, err = layers(r.Flags, needs, asked); err != nil {
		return nil, nil, err
	}
	return s, needs.Notices, nil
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
