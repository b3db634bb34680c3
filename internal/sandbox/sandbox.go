// Package sandbox joins the parts: it takes a Spec, has a wall start the guest, tells the guest
// what to build, and serves the guest's traffic with a gateway.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/ca"
	"github.com/paddock-sandbox/paddock/internal/gateway"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/mirror"
	"github.com/paddock-sandbox/paddock/internal/policy"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/native"
)

const (
	hostname = "paddock"
	// shutdownPatience is how long the guest has to confirm that every process is gone.
	shutdownPatience = 10 * time.Second
)

// Options describes a sandbox and what it is started for.
type Options struct {
	Host  host.Host
	Store store.Store
	Spec  *spec.Spec
	// Agent, if set, is what runs, with Args. Otherwise Args is the command, or with Shell the shell's arguments.
	Agent *agent.Profile
	Shell bool
	Args  []string
	// Safe leaves the agent's own prompts on.
	Safe bool
	// Notify shows the user one or more lines, which are already escaped.
	Notify func(string)
}

// instance is one running sandbox.
type instance struct {
	enclosure wall.Enclosure
	client    *link.Client
	gateway   *gateway.Gateway
	serving   sync.WaitGroup
	cancel    context.CancelFunc
	plan      plan
}

// start brings a sandbox up, with nothing running in it. Its caller must stop it, even after an error.
func (in *instance) start(ctx context.Context, o Options) error {
	ctx, in.cancel = context.WithCancel(ctx)
	o.Host.Untrusted = append(o.Spec.Writable(), o.Store.State)

	// The guest takes about as long to start as its plan takes to make.
	walled := make(chan error, 1)
	go func() { walled <- in.enclose(ctx, o.Spec) }()
	err := in.prepare(ctx, o)
	if wallErr := <-walled; wallErr != nil {
		return wallErr
	} else if err != nil {
		return err
	}

	network, err := in.client.Setup(ctx, link.Setup{Hostname: hostname, Mounts: in.plan.mounts})
	if err != nil {
		return in.enclosure.Explain(err)
	}
	// A gateway that fails closes its socket, which leaves the sandbox with no network.
	report := func(err error) {
		if err != nil {
			o.Notify(fmt.Sprintf("the gateway has stopped: %v", err))
		}
	}
	in.serving.Go(func() { report(in.gateway.ServeCaptured(network.Captured)) })
	in.serving.Go(func() { report(in.gateway.ServeDNS(network.DNS)) })
	return nil
}

func (in *instance) enclose(ctx context.Context, s *spec.Spec) (err error) {
	if in.enclosure, err = (native.Wall{}).Start(ctx, s); err != nil {
		return err
	}
	in.client, err = link.NewClient(in.enclosure.Link())
	return err
}

func (in *instance) prepare(ctx context.Context, o Options) error {
	box, err := o.Store.Sandbox(o.Spec.Name, o.Spec.Workspace)
	if err != nil {
		return err
	}
	authority, err := ca.Open(filepath.Join(box.Dir, "ca"))
	if err != nil {
		return err
	}
	if in.plan, err = makePlan(ctx, o, box, authority); err != nil {
		return err
	}
	config := gateway.Config{
		Policy:    sync.OnceValue(func() *policy.Policy { return compile(ctx, o) }),
		Routes:    o.Spec.Routes,
		Authority: authority,
	}
	for _, secret := range o.Spec.Secrets {
		config.Secrets = append(config.Secrets, gateway.Secret{
			Name: secret.Name, StandIn: box.StandIn(secret.Name), Value: o.Host.Getenv(secret.From),
			Hosts: secret.Hosts, Shared: secret.Shared,
		})
	}
	in.gateway, err = gateway.New(config)
	return err
}

// compile adds the host's package sources to the default policy. Finding them can take
// a moment, so it waits for the first connection.
func compile(ctx context.Context, o Options) *policy.Policy {
	layers := slices.Clone(o.Spec.Layers)
	for i, layer := range layers {
		if layer.Name == policy.Default().Name {
			layers[i].Rules = slices.Concat(layer.Rules, mirror.Rules(ctx, o.Host, o.Store.Cache))
		}
	}
	return policy.New(layers...)
}

// stop ends every process, and then the guest and the gateway.
func (in *instance) stop() error {
	var err error
	if in.client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownPatience)
		defer cancel()
		// If the guest does not answer, destroying it ends them too, only without waiting.
		_ = in.client.Shutdown(ctx)
		in.client.Close()
	}
	if in.enclosure != nil {
		err = in.enclosure.Destroy()
	}
	in.cancel()
	if in.gateway != nil {
		err = errors.Join(err, in.gateway.Close())
	}
	in.serving.Wait()
	return err
}
