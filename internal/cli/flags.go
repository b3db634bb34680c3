package cli

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// addSandboxName gives a verb the flag that picks a sandbox.
func addSandboxName(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVarP(name, "sandbox", "s", "", "use the sandbox `[NAMESPACE/]NAME`, in place of this directory's")
}

// addProfile gives a verb the flag that picks a profile.
func addProfile(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "profile", "", "lay paddock.mod.`NAME` over paddock.mod")
}

// addSandboxFlags gives a verb the flags that pick and shape a sandbox, but for those that would do nothing there.
func addSandboxFlags(cmd *cobra.Command, to *config.Request, without ...string) {
	cmd.Flags().SortFlags = false
	addSandboxName(cmd, &to.Sandbox)
	addProfile(cmd, &to.Profile)
	for _, kind := range config.FlagKinds() {
		if slices.Contains(without, kind.Name) {
			continue
		}
		flag := cmd.Flags().VarPF(shaping{kind, &to.Flags}, kind.Name, kind.Short, kind.Usage)
		if kind.IsSwitch() {
			flag.NoOptDefVal = "true"
		}
	}
}

// shaping collects the flags that shape a sandbox, in the order in which they were given.
type shaping struct {
	kind config.FlagKind
	to   *[]config.Flag
}

func (s shaping) Set(value string) error {
	if !s.kind.IsSwitch() {
		*s.to = append(*s.to, config.Flag{Name: s.kind.Name, Value: value})
		return nil
	}
	on, err := strconv.ParseBool(value)
	if *s.to = slices.DeleteFunc(*s.to, func(f config.Flag) bool { return f.Name == s.kind.Name }); on {
		*s.to = append(*s.to, config.Flag{Name: s.kind.Name})
	}
	return err
}

func (s shaping) String() string { return "" }

func (s shaping) Type() string {
	if s.kind.IsSwitch() {
		return "bool"
	}
	return "string"
}

// A place is where paddock was started.
type place struct {
	host  host.Host
	store store.Store
	dir   string
}

func here() (place, error) { return hereWith(store.Open) }

// withPlace makes the RunE of a verb that begins by finding where it is.
func withPlace(run func(cmd *cobra.Command, args []string, p place) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := here()
		if err != nil {
			return err
		}
		return run(cmd, args, p)
	}
}

func hereWith(open func(host.Host) (store.Store, error)) (p place, err error) {
	if p.host, err = host.Current(); err != nil {
		return p, err
	}
	if p.dir, err = os.Getwd(); err != nil {
		return p, msg.WithHint(fmt.Errorf("finding the current directory: %w", err), "change to a project's directory")
	}
	if p.store, err = open(p.host); err == nil {
		notify(p.store.Notice)
	}
	return p, err
}

// identify finds the sandbox of that name, or with none this directory's.
func (p place) identify(name string) (config.Identity, error) {
	return config.Identify(p.host, p.store, p.dir, name)
}

func (p place) load(r config.Request) (*config.Config, error) {
	r.Dir = p.dir
	return config.Load(p.host, p.store, r)
}
