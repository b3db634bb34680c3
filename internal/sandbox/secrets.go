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
	// secretCommandTimeout is long enough for the user to answer a password manager's dialog.
	secretCommandTimeout = 2 * time.Minute
	maxSecretSize        = 16 << 10
)

// A secretBinding is the value of one secret for one host. Values are kept per host so that, when two users supply
// different values under the same name, neither value is sent to the other user's hosts.
type secretBinding struct {
	name, host, value, command string
	shared                     bool
}

// bindSecrets returns held with the secrets of the user o added.
func (in *instance) bindSecrets(ctx context.Context, held []secretBinding, o Options) ([]secretBinding, error) {
	var more []secretBinding
	for _, s := range o.Spec.Secrets {
		if s.Grant != nil {
			continue // See addGitHubLogins.
		}
		value, err := in.secretValue(ctx, s, o, slices.Concat(held, more))
		if err != nil {
			return nil, fmt.Errorf("the secret %s: %w", s.Name, err)
		}
		in.log.Redact(value)
		for _, host := range s.Hosts {
			b := secretBinding{name: s.Name, host: host, value: value, command: s.Command, shared: s.Shared}
			b.shared = b.shared || slices.ContainsFunc(more, func(other secretBinding) bool { return other.shared && b.replaces(other) })
			more = append(more, b)
		}
	}
	return upsert(held, more, secretBinding.replaces), nil
}

// replaces reports whether both bindings are for the same secret and host.
func (b secretBinding) replaces(other secretBinding) bool {
	return b.name == other.name && b.host == other.host
}

// secretValue finds the value of a secret. A value that the calling program supplied wins. Next comes the secret's
// command, which is not run again if known has its result. Otherwise the value comes from the environment, the stored
// keys or a dotenv file, in that order.
func (in *instance) secretValue(ctx context.Context, s spec.Secret, o Options, known []secretBinding) (string, error) {
	if value := o.Host.GivenFor(s.Name, s.Hosts); value != "" {
		return value, nil
	}
	if s.Command != "" {
		if i := slices.IndexFunc(known, func(b secretBinding) bool { return b.name == s.Name && b.command == s.Command }); i >= 0 {
			return known[i].value, nil
		}
		return in.runSecretCommand(ctx, s.Command)
	}
	if s.Lookup != nil {
		return s.Lookup(), nil
	}
	if value := o.Host.Getenv(s.From); value != "" {
		return value, nil
	}
	keys, err := in.Store.Keys()
	return cmp.Or(keys[s.From], config.DotenvValue(s)), err
}

// gatewaySecrets converts bindings for the gateway. The newest comes first, because the first match wins when two cover
// the same host.
func (in *instance) gatewaySecrets(held []secretBinding) []gateway.Secret {
	var all []gateway.Secret
	for _, b := range slices.Backward(held) {
		secret := gateway.Secret{Name: b.name, StandIn: in.Box.StandIn(b.name), Value: b.value, Hosts: []string{b.host}, Shared: b.shared}
		if b.command != "" {
			secret.Renew = func(ctx context.Context) (string, error) { return in.runSecretCommand(ctx, b.command) }
		}
		all = append(all, secret)
	}
	return all
}

// runSecretCommand runs one of the user's commands on the host, and returns its output as the value of a secret. Errors
// never include the output, which may contain the value.
func (in *instance) runSecretCommand(ctx context.Context, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, secretCommandTimeout)
	defer cancel()
	cmd, err := in.Host.Command(ctx, "sh", "-c", command)
	if err != nil {
		return "", err
	}
	var output secretBuffer
	cmd.Stdout = &output
	// The command may start a credential agent that keeps the output pipe open.
	cmd.WaitDelay = time.Second
	err = cmd.Run()
	value := strings.TrimSpace(output.content.String())
	switch {
	case cmd.ProcessState == nil || !cmd.ProcessState.Success() || output.tooLarge:
		err = fmt.Errorf("%q failed: %w", command, err)
	case value == "":
		err = fmt.Errorf("%q printed nothing", command)
	default:
		return value, nil
	}
	return "", msg.WithHint(err, "run that command yourself: it must print the value, and nothing else")
}

// A secretBuffer collects a command's output, and fails a write that would exceed maxSecretSize.
type secretBuffer struct {
	content  bytes.Buffer
	tooLarge bool
}

func (c *secretBuffer) Write(data []byte) (int, error) {
	c.tooLarge = c.content.Len()+len(data) > maxSecretSize
	if c.tooLarge {
		return 0, errors.New("it printed over 16 KiB")
	}
	return c.content.Write(data)
}
