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

	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/network/secret"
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
	only                       string
	// prefix starts the stand-in. A command that started before the value changed may still have formerPrefix.
	prefix, formerPrefix string
	// login and source are set if the value is the access token of a login.
	login  spec.Login
	source *login.Source
}

// bindSecrets returns held with the secrets of the user o added.
func (in *instance) bindSecrets(ctx context.Context, held []secretBinding, o Options) ([]secretBinding, error) {
	var more []secretBinding
	for _, s := range o.Spec.Secrets {
		if s.Grant != nil {
			continue // See addGitHubLogins.
		}
		var (
			source *login.Source
			value  string
			err    error
		)
		if s.Login != (spec.Login{}) {
			source, value, err = in.openLogin(ctx, s.Login, slices.Concat(held, more))
		} else {
			value, err = in.secretValue(ctx, s, o, slices.Concat(held, more))
		}
		if err != nil {
			return nil, fmt.Errorf("the secret %s: %w", s.Name, err)
		}
		in.log.Redact(value)
		for _, host := range s.Hosts {
			b := secretBinding{name: s.Name, host: host, value: value, command: s.Command, shared: s.Shared, only: s.Only}
			b.login, b.source = s.Login, source
			b.prefix = cmp.Or(s.Prefix, secret.PublicPrefix(value))
			if i := slices.IndexFunc(held, b.replaces); i >= 0 {
				b.formerPrefix = held[i].formerPrefix
				if held[i].prefix != b.prefix {
					b.formerPrefix = held[i].prefix
				}
			}
			b.shared = b.shared || slices.ContainsFunc(more, func(other secretBinding) bool { return other.shared && b.replaces(other) })
			more = append(more, b)
		}
	}
	return upsert(held, more, secretBinding.replaces), nil
}

// replaces reports whether both bindings are for the same secret, host and requests.
func (b secretBinding) replaces(other secretBinding) bool {
	return b.name == other.name && b.host == other.host && b.only == other.only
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

// gatewaySecrets converts bindings for the gateway. The first match wins, so the newest comes first, and a stand-in with
// a prefix comes before the bare one that it contains. The bare one is what a dotenv file shows inside.
func (in *instance) gatewaySecrets(held []secretBinding) []gateway.Secret {
	var prefixed, bare []gateway.Secret
	for _, b := range slices.Backward(held) {
		s := gateway.Secret{Name: b.name, StandIn: in.Box.StandIn(b.name), Value: b.value, Hosts: []string{b.host}, Shared: b.shared, Only: b.only}
		if b.command != "" {
			s.Renew = func(ctx context.Context) (string, error) { return in.runSecretCommand(ctx, b.command) }
		}
		if b.source != nil {
			s.Lookup = lookupIn(b)
		}
		bare = append(bare, s)
		for _, prefix := range []string{b.prefix, b.formerPrefix} {
			if prefix != "" {
				s.StandIn = prefix + in.Box.StandIn(b.name)
				prefixed = append(prefixed, s)
			}
		}
	}
	return append(prefixed, bare...)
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
