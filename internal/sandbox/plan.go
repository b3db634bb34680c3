package sandbox

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/ca"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/view"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// A plan is all that the guest is told.
type plan struct {
	mounts  []layout.Mount
	command link.Command
	notices []string
}

func makePlan(ctx context.Context, o Options, box store.Sandbox, authority *ca.Authority) (plan, error) {
	s := o.Spec
	system, err := view.Build(o.Host, view.Options{CacheDir: o.Store.Cache, Programs: s.Programs})
	if err != nil {
		return plan{}, err
	}
	trust, trustEnv, err := authority.Trust(o.Host, system.JavaHomes)
	if err != nil {
		return plan{}, err
	}
	work, err := workspace.Workspace{Root: s.Workspace, Dir: s.Dir, GitDirs: s.GitDirs}.Plan(ctx, o.Host, box.Dir)
	if err != nil {
		return plan{}, err
	}
	shares, err := shareMounts(s.Shares, work.Mounts)
	if err != nil {
		return plan{}, err
	}
	own, err := ownMounts(o.Host.RealHome, box)
	if err != nil {
		return plan{}, err
	}
	standIns := map[string]string{}
	var secretEnv []spec.Var
	for _, secret := range s.Secrets {
		standIns[secret.Name] = box.StandIn(secret.Name)
		secretEnv = append(secretEnv, spec.Var{Name: secret.Name, Value: standIns[secret.Name]})
	}
	launch := agent.Launch{Argv: o.Args}
	if o.Agent != nil {
		if launch, err = prepareAgent(o, box, standIns, work.Mounts[0].Covers); err != nil {
			return plan{}, err
		}
	}

	mounts := slices.Concat(system.Mounts, own, trust, launch.Mounts, shares, work.Mounts)
	env := slices.Concat(system.Env, trustEnv, work.Env, launch.Env, []spec.Var{{Name: "PWD", Value: s.Dir}}, s.Env, secretEnv)
	if o.Shell {
		launch.Argv = append([]string{lookUp(system.Env, "SHELL")}, o.Args...)
	}
	return plan{
		mounts:  coverAliases(mounts, o.Store.Dirs(), work.Mounts),
		command: link.Command{Argv: launch.Argv, Env: environ(env), Dir: s.Dir},
		notices: slices.Concat(work.Notices, launch.Notices),
	}, nil
}

// ownMounts are the places that belong to the sandbox alone.
func ownMounts(home string, box store.Sandbox) ([]layout.Mount, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding paddock's own binary: %w", err)
	}
	mounts := []layout.Mount{
		{Kind: layout.Bind, Source: box.Home(), Target: home, Writable: true, Private: true},
		{Kind: layout.Tmpfs, Target: "/run"},
		{Kind: layout.Symlink, Source: "/run", Target: "/var/run", Optional: true},
		{Kind: layout.Bind, Source: filepath.Clean(self), Target: layout.Self},
	}
	for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		mounts = append([]layout.Mount{{Kind: layout.Tmpfs, Target: dir, Mode: fs.ModeSticky | 0o777}}, mounts...)
	}
	return mounts, nil
}

func prepareAgent(o Options, box store.Sandbox, standIns map[string]string, covers []layout.Cover) (agent.Launch, error) {
	home, err := os.OpenRoot(box.Home())
	if err != nil {
		return agent.Launch{}, fmt.Errorf("opening the sandbox's home: %w", err)
	}
	defer home.Close()
	return o.Agent.Prepare(agent.Setup{
		Spec: o.Spec, Host: o.Host, Home: home, StandIns: standIns, Covers: covers, Safe: o.Safe, Args: o.Args,
	})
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
