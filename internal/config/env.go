package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/policy"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// minDistinctive is the length from which a secret's value does not turn up in other text by chance.
const minDistinctive = 12

func isVariable(name string) bool {
	for i, c := range name {
		if c != '_' && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return name != ""
}

// parseVar reads NAME or NAME=VALUE.
func parseVar(h host.Host, text string) (spec.Var, error) {
	name, value, given := strings.Cut(text, "=")
	if !isVariable(name) {
		return spec.Var{}, badFlag("env", name, errors.New("not a variable's name"), "write --env NAME or --env NAME=VALUE")
	}
	if !given {
		if value, given = h.LookupEnv(name); !given {
			return spec.Var{}, badFlag("env", name, errors.New("that variable is not set"), "export it, or write --env "+name+"=VALUE")
		}
	}
	return spec.Var{Name: name, Value: value}, nil
}

// parseSecret reads NAME@HOST[,HOST].
func parseSecret(h host.Host, text string) (spec.Secret, error) {
	const form = "export the value in a variable, and write --secret NAME@HOST[,HOST]"
	name, hosts, _ := strings.Cut(text, "@")
	if !isVariable(name) {
		// What stands there may be the value itself, so it is not repeated.
		return spec.Secret{}, hint.With(errors.New("--secret does not start with a variable's name"), form)
	}
	if hosts == "" {
		return spec.Secret{}, badFlag("secret", name, errors.New("no host is named"), form)
	}
	secret := spec.Secret{Name: name, From: name, Hosts: strings.Split(hosts, ",")}
	for _, host := range secret.Hosts {
		if _, err := policy.ParseSecretHost(host); err != nil {
			return spec.Secret{}, badFlag("secret", name, err, form)
		}
	}
	if h.Getenv(name) == "" {
		return spec.Secret{}, badFlag("secret", name, errors.New("that variable is not set"), "export "+name+" with the secret's value first")
	}
	return secret, nil
}

// joinSecrets gives a secret that is named twice the hosts of both.
func joinSecrets(all []spec.Secret) []spec.Secret {
	var joined []spec.Secret
	for _, secret := range all {
		if i := slices.IndexFunc(joined, func(s spec.Secret) bool { return s.Name == secret.Name }); i >= 0 {
			joined[i].Hosts = slices.Concat(joined[i].Hosts, secret.Hosts)
		} else {
			joined = append(joined, secret)
		}
	}
	return joined
}

// checkSecretsStayOut catches the slips that would carry a value inside after all.
func checkSecretsStayOut(h host.Host, s *spec.Spec, args []string) error {
	for _, secret := range s.Secrets {
		value := h.Getenv(secret.From)
		holds := func(text string) bool { return len(value) >= minDistinctive && strings.Contains(text, value) }
		for _, v := range slices.Concat(s.AgentEnv, s.Env) {
			if v.Name == secret.Name || v.Name == secret.From || holds(v.Value) {
				return hint.With(fmt.Errorf("--env %s clashes with the secret %s, whose value must stay outside", v.Name, secret.Name),
					"leave that --env out: inside, $"+secret.Name+" holds a stand-in that works in its place")
			}
		}
		if slices.ContainsFunc(args, holds) {
			return hint.With(fmt.Errorf("the command line holds the value of the secret %s", secret.Name),
				"let a shell inside expand it, with single quotes: sh -c '... $"+secret.Name+"'")
		}
	}
	return nil
}
