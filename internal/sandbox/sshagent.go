package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	agentSocket = layout.RunDir + "/ssh-agent"
	// knownHostsCopy is a file that ssh reads by default but never writes to, unlike known_hosts.
	knownHostsCopy    = ".ssh/known_hosts2"
	maxKnownHostsSize = 16 << 20
)

// forwardSSHAgent makes the user's SSH agent reachable inside, if the Spec asks for that.
func (in *instance) forwardSSHAgent(ctx context.Context, g *gateway.Gateway) error {
	if in.Spec.SSHAgent == "" {
		return nil
	}
	// If the sandbox could replace the socket, it could redirect the gateway to any other socket of the host.
	if _, _, err := in.Host.Resolve(in.Spec.SSHAgent); err != nil {
		return msg.WithHint(errors.New("--ssh-agent: "+msg.Escape(err.Error())),
			"set SSH_AUTH_SOCK to an absolute path outside the workspace and the writable shares")
	}
	if _, err := g.SSHAgent(ctx, in.client, agentSocket, in.Spec.SSHAgent); err != nil {
		return err
	}
	in.plan.env = append(in.plan.env, spec.Var{Name: "SSH_AUTH_SOCK", Value: agentSocket})
	if err := in.copyKnownHosts(); err != nil {
		in.plan.notices = append(in.plan.notices, "ssh inside will not know your hosts' keys: "+msg.Escape(err.Error()))
	}
	return nil
}

// copyKnownHosts copies the user's known_hosts into the sandbox's home, byte for byte, so that ssh inside recognises
// the same servers.
func (in *instance) copyKnownHosts() error {
	path, _, err := in.Host.Resolve(filepath.Join(in.Host.RealHome, ".ssh/known_hosts"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	keys, err := safefs.ReadFile(os.OpenFile, path, maxKnownHostsSize)
	if err != nil {
		return err
	}
	home, err := os.OpenRoot(in.Box.Home())
	if err != nil {
		return err
	}
	defer home.Close()
	return safefs.ReplaceFile(home, knownHostsCopy, keys)
}
