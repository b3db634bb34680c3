package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// commandPatience leaves time to answer a password manager's dialog.
	commandPatience = 2 * time.Minute
	maxSecret       = 16 << 10
)

// A binding gives one host a value. So when two users bring different values under one name, neither goes to the other's hosts.
type binding struct {
	name, host, value, command string
	shared                     bool
}

// bind adds a user's secrets to those that are held. A command that has given its value is not run again.
func (in *instance) bind(ctx context.Context, held []binding, o Options) ([]binding, error) {
	var more []binding
	for _, s := range o.Spec.Secrets {
		value, err := in.secretValue(ctx, s, o, slices.Concat(held, more))
		if err != nil {
			return nil, fmt.Errorf("the secret %s: %w", s.Name, err)
		}
		in.log.Hide(value)
		for _, host := range s.Hosts {
			b := binding{s.Name, host, value, s.Command, s.Shared}
			b.shared = b.shared || slices.ContainsFunc(more, func(other binding) bool { return other.shared && b.replaces(other) })
			more = append(more, b)
		}
	}
	return added(held, more, binding.replaces), nil
}

func (b binding) replaces(other binding) bool { return b.name == other.name && b.host == other.host }

func (in *instance) secretValue(ctx context.Context, s spec.Secret, o Options, known []binding) (string, error) {
	if value := o.Host.GivenFor(s.Name, s.Hosts); value != "" {
		return value, nil
	}
	if s.Command != "" {
		if i := slices.IndexFunc(known, func(b binding) bool { return b.name == s.Name && b.command == s.Command }); i >= 0 {
			return known[i].value, nil
		}
		return in.ask(ctx, s.Command)
	}
	if value := o.Host.Getenv(s.From); value != "" {
		return value, nil
	}
	keys, err := in.Store.Keys()
	return cmp.Or(keys[s.From], config.DotenvValue(s)), err
}

// secrets returns the newest first, which is the one that counts where two cover a host.
func (in *instance) secrets(held []binding) []gateway.Secret {
	var all []gateway.Secret
	for _, b := range slices.Backward(held) {
		secret := gateway.Secret{Name: b.name, StandIn: in.Box.StandIn(b.name), Value: b.value, Hosts: []string{b.host}, Shared: b.shared}
		if b.command != "" {
			secret.Renew = func(ctx context.Context) (string, error) { return in.ask(ctx, b.command) }
		}
		all = append(all, secret)
	}
	return all
}

// ask runs a command of the user's own on the host. No error repeats what it printed, which may hold the value.
func (in *instance) ask(ctx context.Context, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	cmd, err := in.Host.Command(ctx, "sh", "-c", command)
	if err != nil {
		return "", err
	}
	var output capped
	// A credential agent that the command starts may keep its output open.
	cmd.Stdout, cmd.WaitDelay = &output, time.Second
	err = cmd.Run()
	value := strings.TrimSpace(output.content.String())
	switch {
	case cmd.ProcessState == nil || !cmd.ProcessState.Success() || output.over:
		err = fmt.Errorf("%q failed: %w", command, err)
	case value == "":
		err = fmt.Errorf("%q printed nothing", command)
	default:
		return value, nil
	}
	return "", msg.WithHint(err, "run that command yourself: it must print the value, and nothing else")
}

type capped struct {
	content bytes.Buffer
	over    bool
}

func (c *capped) Write(data []byte) (int, error) {
	if c.over = c.content.Len()+len(data) > maxSecret; c.over {
		return 0, errors.New("it printed over 16 KiB")
	}
	return c.content.Write(data)
}
