package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/gateway"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/mirror"
	"github.com/paddock-sandbox/paddock/internal/policy"
)

// connect serves the sandbox's traffic until it stops.
func (in *instance) connect(ctx context.Context, network link.Network) error {
	if network.Uncaptured != "" {
		return hint.With(errors.New("the kernel cannot capture the sandbox's traffic: "+network.Uncaptured),
			"load its modules with: sudo modprobe -a nf_tables nft_tproxy")
	}
	config := gateway.Config{
		Policy:    sync.OnceValue(func() *policy.Policy { return in.compile(ctx) }),
		Routes:    in.Spec.Routes,
		Authority: in.authority,
	}
	for _, secret := range in.Spec.Secrets {
		config.Secrets = append(config.Secrets, gateway.Secret{
			Name: secret.Name, StandIn: in.box.StandIn(secret.Name), Value: in.Host.Getenv(secret.From),
			Hosts: secret.Hosts, Shared: secret.Shared,
		})
	}
	g, err := gateway.New(config)
	if err != nil {
		return err
	}
	// A gateway that fails closes its socket, which leaves the sandbox with no network.
	report := func(err error) {
		if err != nil {
			in.Notify(fmt.Sprintf("the gateway has stopped: %v", err))
		}
	}
	var serving sync.WaitGroup
	serving.Go(func() { report(g.ServeCaptured(network.TCP)) })
	serving.Go(func() { report(g.ServeDNS(network.DNS)) })
	in.cleanups = append(in.cleanups, func() error {
		err := g.Close()
		serving.Wait()
		in.reports = append(in.reports, g.Summary())
		return err
	})
	return nil
}

// compile adds the host's package sources to the default policy. Finding them can take
// a moment, so it waits for the first connection.
func (in *instance) compile(ctx context.Context) *policy.Policy {
	layers := slices.Clone(in.Spec.Layers)
	for i, layer := range layers {
		if layer.Name == policy.Default().Name {
			layers[i].Rules = slices.Concat(layer.Rules, mirror.Rules(ctx, in.Host, in.Store.Cache))
		}
	}
	return policy.New(layers...)
}
