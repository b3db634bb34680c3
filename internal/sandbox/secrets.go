package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/gateway"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

const (
	// commandPatience leaves time to answer a password manager's dialog.
	commandPatience = 2 * time.Minute
	maxSecret       = 16 << 10
)

// secrets fetches the values, each one once.
func (in *instance) secrets(ctx context.Context) ([]gateway.Secret, error) {
	var all []gateway.Secret
	byName := map[string]gateway.Secret{}
	for _, s := range in.Spec.Secrets {
		secret, known := byName[s.Name]
		if !known {
			value, err := in.secretValue(ctx, s)
			if err != nil {
				return nil, fmt.Errorf("the secret %s: %w", s.Name, err)
			}
			secret = gateway.Secret{Name: s.Name, StandIn: in.Box.StandIn(s.Name), Value: value}
			if s.Command != "" {
				secret.Renew = func(ctx context.Context) (string, error) { return in.ask(ctx, s.Command) }
			}
			byName[s.Name] = secret
		}
		secret.Hosts, secret.Shared = s.Hosts, s.Shared
		all = append(all, secret)
	}
	return all, nil
}

func (in *instance) secretValue(ctx context.Context, s spec.Secret) (string, error) {
	if s.Command != "" {
		return in.ask(ctx, s.Command)
	}
	if value := in.Host.Getenv(s.From); value != "" {
		return value, nil
	}
	keys, err := in.Store.Keys()
	return keys[s.From], err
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
	return "", hint.With(err, "run that command yourself: it must print the value, and nothing else")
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
