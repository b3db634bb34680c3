package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// minDistinctive is the length from which a secret's value does not turn up in other text by chance.
const minDistinctive = 12

const ownFileOnly = "only your own paddock.mod, in paddock's config directory, can do that"

func (b *builder) env(s Setting) error {
	name := s.Args[0]
	if !modfile.IsVariable(name) {
		return s.fail(fmt.Errorf("%q is not a variable's name", msg.Clip(name)), "use letters, digits and _")
	}
	if s.fromProject && slices.Contains(agent.URLVariables(), name) {
		return s.fail(fmt.Errorf("%s would move an agent's key to another host", name), ownFileOnly)
	}
	if s.fromProject && len(s.Args) == 1 && slices.Contains(agent.KeyVariables(), name) {
		b.notice(s, name+" stays outside; an agent gets a stand-in for it")
		return nil
	}
	value, set := b.host.LookupEnv(name)
	switch {
	case len(s.Args) > 1 && s.isFlag():
		value = s.Args[1]
	case len(s.Args) > 1:
		var err error
		if value, err = b.expand(s); err != nil {
			return err
		}
	case !set && s.isFlag() && !b.Looking:
		return s.fail(fmt.Errorf("%s is not set", name), "export it, or write --env "+name+"=VALUE")
	case !set:
		return nil
	}
	// A base URL is for the agent's profile to pass on, in a form that works inside.
	if b.Agent != nil && slices.Contains(agent.URLVariables(), name) {
		b.AgentGiven = append(b.AgentGiven, spec.Var{Name: name, Value: value})
		return nil
	}
	b.Env = append(b.Env, spec.Var{Name: name, Value: value})
	return nil
}

func (b *builder) expand(s Setting) (string, error) {
	var key string
	value, err := modfile.Expand(s.Args[1], func(name string) (string, bool) {
		if s.fromProject && slices.Contains(agent.KeyVariables(), name) {
			key = name
		}
		return b.host.LookupEnv(name)
	})
	switch {
	case key != "":
		return "", s.fail(fmt.Errorf("that would put the agent's key %s inside", key), ownFileOnly)
	case err != nil && (!b.Looking || !errors.Is(err, modfile.ErrUnset)):
		return "", s.Pos.Wrap(err)
	}
	return value, nil
}

// secret reads NAME HOST... [shared] [from COMMAND].
func (b *builder) secret(s Setting) error {
	const form = `write NAME HOST... [shared] [from "COMMAND"]`
	secret := spec.Secret{Name: s.Args[0], From: s.Args[0]}
	if !modfile.IsVariable(secret.Name) {
		return s.fail(errors.New("a secret starts with a variable's name"), form)
	}
	layer := b.layer(secretsLayer(s.Layer))
	for rest := s.Args[1:]; len(rest) > 0; rest = rest[1:] {
		switch word := rest[0]; {
		case strings.EqualFold(word, "shared"):
			secret.Shared = true
		case strings.EqualFold(word, "from") && len(rest) > 1 && !s.isFlag():
			if secret.Command, rest = rest[1], rest[1:]; len(rest) > 1 && !strings.EqualFold(rest[1], "shared") {
				return s.fail(errors.New("the command is one word, and comes after the hosts"), form)
			}
		case word == "=" || strings.EqualFold(word, "from"):
			return s.fail(errors.New("a secret's value comes from your variable, a dotenv file or a command, never from a file of settings"), form)
		default:
			rule, err := policy.ParseSecretHost(word)
			if err != nil {
				return s.Pos.Wrap(err)
			}
			rule.Origin = s.Pos.String()
			layer.Rules, secret.Hosts = append(layer.Rules, rule), append(secret.Hosts, word)
		}
	}
	earlier := slices.IndexFunc(b.Secrets, func(other spec.Secret) bool { return other.Name == secret.Name })
	switch {
	case len(secret.Hosts) == 0:
		return s.fail(fmt.Errorf("the secret %s has no host", secret.Name), form)
	case s.fromProject && secret.Command != "":
		return s.fail(errors.New("a project cannot give a secret's value by a command"), ownFileOnly)
	case s.fromProject && agent.MovesKey(secret.Name, secret.Hosts):
		return s.fail(fmt.Errorf("that would send the agent's key %s to another host", secret.Name), ownFileOnly)
	case b.host.GivenFor(secret.Name, secret.Hosts) != "":
	case secret.Command == "" && !b.Looking && b.host.Getenv(secret.From) == "":
		keys, err := b.store.Keys()
		if err != nil {
			return err
		}
		// A repository that could both name an agent's key and supply it could put the agent on a stranger's account.
		if keys[secret.From] == "" && (!s.fromProject || !slices.Contains(agent.KeyVariables(), secret.Name)) {
			secret.Dotenv = findDotenv(secret.From, b.Dir, b.Workspace)
		}
		if keys[secret.From] == "" && secret.Dotenv == "" && earlier < 0 {
			return s.fail(fmt.Errorf("%s is not set", secret.Name), "export it, put it in .env, or store it with paddock auth set "+secret.Name)
		}
	}
	b.addSecret(secret)
	return nil
}

// addSecret keeps the hosts of a secret that is named twice apart, as only some of them may be shared.
// The value comes from one place for all.
func (b *builder) addSecret(secret spec.Secret) {
	for i, other := range b.Secrets {
		if other.Name == secret.Name && secret.Command == "" {
			secret.From, secret.Command = other.From, other.Command
		} else if other.Name == secret.Name {
			b.Secrets[i].Command = secret.Command
		}
	}
	b.Secrets = append(b.Secrets, secret)
}

func (b *builder) checkSecretsStayOut() error { return CheckSecretsStayOut(b.host, &b.Spec, b.Args) }

// CheckSecretsStayOut catches the slips that would carry a value inside after all.
func CheckSecretsStayOut(h host.Host, s *spec.Spec, args []string) error {
	for _, secret := range s.Secrets {
		value := cmp.Or(h.GivenFor(secret.Name, secret.Hosts), h.Getenv(secret.From), DotenvValue(secret))
		holds := func(text string) bool { return len(value) >= minDistinctive && strings.Contains(text, value) }
		for _, v := range slices.Concat(s.AgentEnv, s.Env) {
			if v.Name == secret.Name || v.Name == secret.From || holds(v.Value) {
				return msg.WithHint(fmt.Errorf("the variable %s clashes with the secret %s, whose value must stay outside", v.Name, secret.Name),
					"leave it out of --env and env: inside, $"+secret.Name+" holds a stand-in that works in its place")
			}
		}
		if slices.ContainsFunc(args, holds) {
			return msg.WithHint(fmt.Errorf("the command line holds the value of the secret %s", secret.Name),
				"let a shell inside expand it, with single quotes: sh -c '... $"+secret.Name+"'")
		}
		for _, file := range s.Files {
			if holds(string(file.Content)) {
				return msg.WithHint(fmt.Errorf("the file for %s holds the value of the secret %s", file.Guest, secret.Name), "take it out of files")
			}
		}
	}
	return nil
}
