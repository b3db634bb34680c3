package sandbox

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sandbox/hostfs"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A plan is all that the guest is told.
type plan struct {
	mounts []layout.Mount
	// env is in order: the last value of a variable counts.
	env     []spec.Var
	account layout.Account
	notices []string
}

func (in *instance) makePlan(ctx context.Context, planWorkspace func(context.Context) (workspacePlan, error)) (plan, error) {
	s := in.Spec
	var (
		system hostfs.View
		work   workspacePlan
		parts  errgroup.Group
	)
	parts.Go(func() (err error) { work, err = planWorkspace(ctx); return err })
	parts.Go(func() (err error) { system, err = in.planSystem(); return err })
	if err := parts.Wait(); err != nil {
		return plan{}, err
	}
	shares, err := shareMounts(s, in.withheld())
	if err != nil {
		return plan{}, err
	}
	for _, file := range s.Files {
		shares = append(shares, layout.Mount{Kind: layout.File, Target: file.Guest, Data: file.Content, Mode: file.Mode, Writable: !file.ReadOnly})
	}
	var furniture []layout.Mount
	notices := work.notices
	for _, profile := range in.agents {
		o, wanted := in.Options, in.Agent != nil && in.Agent.Name == profile.Name
		o.Safe = o.Safe && wanted
		err := in.withSetup(o, func(s agent.Setup) error {
			furnished := profile.Furnish(s)
			if furniture = append(furniture, furnished.Mounts...); wanted {
				notices = append(notices, furnished.Notices...)
			}
			return nil
		})
		if err != nil {
			return plan{}, err
		}
	}
	return plan{
		mounts:  coverAliases(slices.Concat(system.Mounts, furniture, shares, work.mounts), in.Store.Dirs(), append([]string{s.Workspace}, s.GitDirs...)),
		env:     slices.Concat(system.Env, work.env),
		account: system.Account,
		notices: notices,
	}, nil
}

func (in *instance) furnishedFor(wanted *agent.Profile) bool {
	return slices.ContainsFunc(in.agents, func(p agent.Profile) bool { return p.Name == wanted.Name })
}

func errNotFurnished(wanted *agent.Profile) error {
	return msg.WithHint(fmt.Errorf("%s was not on PATH when this sandbox started", wanted.Title), "stop it with paddock down, and start again")
}

// planSystem returns the view of the host or of an image, the places that are the sandbox's own, and the trust in its CA.
func (in *instance) planSystem() (system hostfs.View, err error) {
	var (
		trust    []layout.Mount
		trustEnv []spec.Var
	)
	if in.Spec.OnImage() {
		var names []string
		for _, profile := range in.agents {
			// They are too large to copy to another machine.
			if !in.traits.Remote {
				names = append(names, profile.Name)
			}
		}
		system = hostfs.ForImage(in.Host, names)
		trust, trustEnv, err = in.authority.TrustInImage(in.Host)
	} else if system, err = hostfs.Build(in.Host, hostfs.Options{CacheDir: in.Store.Cache, Programs: slices.Concat(in.Spec.Programs, in.programs)}); err == nil {
		trust, trustEnv, err = in.authority.Trust(in.Host, system.JavaHomes)
	}
	if err != nil {
		return hostfs.View{}, err
	}
	self, err := in.planSelf()
	if err != nil {
		return hostfs.View{}, err
	}
	for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		system.Mounts = append(system.Mounts, layout.Mount{Kind: layout.Tmpfs, Target: dir, Mode: fs.ModeSticky | 0o777, Size: in.Spec.TmpSize})
	}
	system.Mounts = slices.Concat(system.Mounts, trust, self, []layout.Mount{
		{Kind: layout.Bind, Source: in.Box.Home(), Target: in.Host.RealHome, Writable: true, Private: true},
		{Kind: layout.Tmpfs, Target: "/run", Size: in.Spec.TmpSize, Sockets: true},
	})
	system.Env = append(system.Env, trustEnv...)
	return system, nil
}

// planSelf returns the mounts of paddock's own binary. An image may lack the libraries that the host has for it.
func (in *instance) planSelf() ([]layout.Mount, error) {
	if in.traits.Remote {
		return nil, nil // the wall brings the one that fits that machine
	}
	if in.Spec.OnImage() {
		guest, err := binary.Find(in.Host, in.Store.Cache, runtime.GOARCH)
		return guest.Mounts(), err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding paddock's own binary: %w", err)
	}
	return []layout.Mount{{Kind: layout.Bind, Source: self, Target: layout.Self}}, nil
}

// environ keeps the last value of each variable.
func environ(vars []spec.Var) []string {
	var env []string
	for i, v := range vars {
		if !slices.ContainsFunc(vars[i+1:], func(later spec.Var) bool { return later.Name == v.Name }) {
			env = append(env, v.Name+"="+v.Value)
		}
	}
	return env
}

func lookUp(vars []spec.Var, name string) string {
	for _, v := range slices.Backward(vars) {
		if v.Name == name {
			return v.Value
		}
	}
	return ""
}
