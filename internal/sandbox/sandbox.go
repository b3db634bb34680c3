// Package sandbox joins the parts: it takes a Spec, has a wall start the guest, tells the guest
// what to build, and serves the guest's traffic with a gateway.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/network/ca"
	"github.com/paddock-sandbox/paddock/internal/sandbox/hostfs"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace/diff"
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
	Box   store.Sandbox
	Spec  *spec.Spec
	// Wall, if set, is built in place of the one that the Spec names.
	Wall wall.Wall
	// StoreFor, if set, gives the Store to use once the wall is chosen.
	StoreFor func(context.Context, *spec.Spec) (store.Store, error)
	// Here is the directory that the user is in, if that is not this process's.
	Here string
	// Agent, if set, is what runs, with Args. Otherwise Args is the command, or with Shell the shell's arguments.
	Agent *agent.Profile
	Shell bool
	Args  []string
	// Safe leaves the agent's own prompts on.
	Safe bool
	// Checkpoint asks for one at once, and for a summary at the end. Review is set once it is taken.
	Checkpoint bool
	Review     *diff.Run
	// Notify shows the user one or more lines, which are already escaped.
	Notify func(string)
	// Ask, if set, decides on one connection to a destination that no rule covers; the host may be an address, and is the
	// sandbox's choice. It is called under no lock, from many goroutines. ctx ends when the client goes or the sandbox stops.
	Ask func(ctx context.Context, host string, port uint16) bool
	// Abort, if set, has Run kill its command when it ends. The end of Run's own context would close the link too.
	Abort context.Context
	// Warned says that the user knows already that there is no wall.
	Warned bool
	// Started, if set, is told the wall and what the kernel could do, before the command starts.
	Started func(spec.Wall, protocol.Abilities)
}

// instance is one running sandbox.
type instance struct {
	Options
	// lasting is set for a Live.
	lasting bool
	// agents are those that can run in it, and programs their paths.
	agents   []agent.Profile
	programs []string
	// thorough has stop wait for the kernel.
	thorough bool
	// launching is read-locked while the guest is asked to start a command, and guards stopping.
	launching sync.RWMutex
	stopping  bool
	// asleep is set once a snapshot has all that runs.
	asleep atomic.Bool
	journal
	authority *ca.Authority
	traits    wall.Traits
	enclosure wall.Enclosure
	client    *protocol.Client
	network
	plan  plan
	ports *ports
	// copies is set if the enclosure has the workspace on a disk of its own.
	copies *copies
	// volume is set if they last there, and volumeLedger once that volume exists.
	volume       wall.Volume
	volumeLedger *ledger
	// beforeDestroy runs when the commands have been killed, while the guest is still there.
	beforeDestroy []func()
	// gate keeps the sandbox's copy of the workspace, and recorder says to which of the checkpoints its changes belong.
	gate        *gate.Gate
	gateFailure atomic.Pointer[error]
	checkpoints *checkpoint.Store
	recorder    *checkpoint.Recorder
	// openingNotes are what the gate said as it opened, until the start has succeeded and so shows them.
	openingNotes []string
	// besideSince is the time, in nanoseconds, up to which the user has heard of work beside the workspace.
	besideMu    sync.Mutex
	besideSince int64
	// cancel ends the context of the start. It is called once no process is left.
	cancel context.CancelFunc
	// cleanups run after that, the last one first.
	cleanups []func() error
	// reports are for the user, once the command's own output is through.
	reports []string
}

// start brings a sandbox up, with nothing running in it. Its caller must stop it, even after an error.
func (in *instance) start(ctx context.Context) error {
	ctx, in.cancel = context.WithCancel(ctx)
	if in.StoreFor != nil {
		var err error
		if in.Store, err = in.StoreFor(ctx, in.Spec); err != nil {
			return err
		}
	}
	in.Host.Untrusted = append(in.Spec.Writable(), in.Store.State)
	in.besideSince = time.Now().UnixNano()
	rescued := in.TryRescue(ctx)
	in.traits = TraitsOf(ctx, in.Host, in.Box, in.Spec.Wall)
	in.volume = in.takeVolume()

	// The guest takes about as long to start as its plan takes to make.
	planned := sync.OnceValues(func() (protocol.Setup, error) { return in.prepare(ctx) })
	walled := make(chan error, 1)
	go func() { walled <- in.enclose(ctx, planned) }()
	setup, err := planned()
	if wallErr := <-walled; err != nil {
		return err
	} else if wallErr != nil {
		return wallErr
	}

	groups, err := in.limit(ctx)
	if err != nil {
		return err
	}
	if remote, ok := in.enclosure.(wall.Remote); ok {
		if setup, err = in.copyIn(ctx, remote, setup); err != nil {
			return err
		}
	}
	if adapter, ok := in.enclosure.(wall.Adapter); ok {
		if setup, err = adapter.Adapt(setup); err != nil {
			return err
		}
	}
	if m := in.machine(); m != nil {
		if setup, err = in.copyToDisk(ctx, m, setup); err != nil {
			return err
		}
	}
	in.plan.notices = slices.Concat(rescued, in.plan.notices, in.copies.takeNotes())
	network, err := in.client.Setup(ctx, setup, groups)
	if err != nil {
		return in.enclosure.Explain(err)
	}
	if setup.Root != nil {
		in.plan.env = hostfs.WithImage(in.plan.env, in.Host, network.Env)
	}
	if in.Started != nil {
		in.Started(in.Spec.Wall, network.Abilities)
	}
	if err := in.connect(ctx, network); err != nil {
		return err
	}
	if err := in.startGate(ctx, network.Abilities); err != nil {
		return err
	}
	if in.copies != nil {
		if err := in.copies.follow(ctx); err != nil {
			return in.enclosure.Explain(err)
		}
	}
	return in.log.Opened()
}

func (in *instance) prepare(ctx context.Context) (setup protocol.Setup, err error) {
	in.record()
	if in.authority, err = ca.Open(filepath.Join(in.Box.Dir, ca.DirName)); err != nil {
		return setup, err
	}
	in.plan, err = in.makePlan(ctx, in.openWorkspace)
	return protocol.Setup{Hostname: hostname, Mounts: in.plan.mounts, Nested: in.Spec.Nested, Account: in.plan.account}, err
}

// stop ends every process, at once or within grace, and then all that served them.
func (in *instance) stop(grace time.Duration) error {
	var errs []error
	if in.client != nil {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownPatience)
		defer cancel()
		// If the guest does not answer, destroying it ends them too.
		var err error
		if !in.asleep.Load() {
			err = in.client.Terminate(ctx, grace)
		}
		var left error
		if in.copies != nil {
			left = in.closeCopies()
			in.reports = append(in.reports, in.copies.takeNotes()...)
		}
		if in.copies != nil && in.copies.remote != nil {
			why := in.enclosure.Explain(cmp.Or(left, err))
			if errors.Is(why, wall.ErrGone) {
				errs, left, err = append(errs, why, in.copies.ledger.remove()), nil, nil
			}
		}
		for _, f := range in.beforeDestroy {
			f()
		}
		// Root in a machine can acknowledge the kill and ignore it.
		ended := err == nil
		if m := in.machine(); m != nil {
			ended = m.Destroy(true) == nil
			if left != nil {
				errs, left = append(errs, keepOnDisk(m, left)), nil
			}
		}
		errs = append(errs, in.closeGate(ended))
		if left != nil {
			errs = append(errs, stranded(in.Box.ID, in.copies.ledger, left), in.copies.remote.Abandon())
		}
		in.client.Close()
		if left == nil {
			errs = append(errs, in.enclosure.Destroy(err != nil || in.thorough))
		}
	} else {
		errs = append(errs, in.closeGate(true))
	}
	in.cancel()
	for _, cleanup := range slices.Backward(in.cleanups) {
		errs = append(errs, cleanup())
	}
	return errors.Join(errs...)
}
