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
	// knownHostsCopy is a file that ssh reads by default, beside the one that it adds hosts to.
	knownHostsCopy = ".ssh/known_hosts2"
	maxKnownHosts  = 16 << 20
)

// bridge opens the ports and the socket that the user asked for. They close with the gateway.
func (in *instance) bridge(ctx context.Context, g *gateway.Gateway) error {
	in.ports = newPorts(ctx, in, g)
	in.cleanups = append(in.cleanups, in.ports.close)
	if err := in.ports.apply(in.Spec); err != nil {
		return err
	}
	if in.Spec.SSHAgent == "" {
		return nil
	}
	// A sandbox that could replace the socket could point it at any other of the host's.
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

// copyKnownHosts lets ssh inside recognise the servers that the user's does.
func (in *instance) copyKnownHosts() error {
	path, _, err := in.Host.Resolve(filepath.Join(in.Host.RealHome, ".ssh/known_hosts"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	keys, err := safefs.ReadFile(os.OpenFile, path, maxKnownHosts)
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
