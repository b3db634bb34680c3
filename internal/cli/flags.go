package cli

import (
	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
)

// addSandboxFlags gives a verb the flags that shape a sandbox.
func addSandboxFlags(cmd *cobra.Command, to *config.Flags) {
	f := cmd.Flags()
	f.SortFlags = false
	// What follows the command's name is the command's, even with no "--".
	f.SetInterspersed(false)
	f.StringArrayVar(&to.Allow, "allow", nil, "allow a `RULE`: NAME, *.NAME, an address or a range, with an optional :PORT")
	f.StringArrayVar(&to.Deny, "deny", nil, "deny a `RULE`; a name covers all below it")
	f.BoolVar(&to.NoNetwork, "no-network", false, "allow no host but the agent's own")
	f.StringArrayVar(&to.Secrets, "secret", nil, "keep a variable's value outside, and send it only to these hosts: `NAME@HOST[,HOST]`")
	f.StringArrayVar(&to.Env, "env", nil, "set a variable inside, by default to your value: `NAME[=VALUE]`")
	f.StringArrayVar(&to.Shares, "share", nil, "show a path inside, read-only unless :rw: `PATH[:GUEST][:rw]`")
	f.StringArrayVar(&to.Protect, "protect", nil, "make a `PATH` or pattern in the workspace read-only")
	f.StringArrayVar(&to.Mask, "mask", nil, "make a `PATH` or pattern in the workspace look empty")
	f.StringArrayVar(&to.Expose, "expose", nil, "lift the guard from a `PATH` or pattern")
	f.StringVar(&to.Git, "git", "", "the repository's `MODE`: guarded (the default), hidden or open")
	f.StringArrayVar(&to.HostPorts, "host-port", nil, "make this `PORT` of your localhost appear inside")
	f.StringArrayVarP(&to.Publish, "publish", "p", nil, "publish a port of the sandbox on your localhost: `HOST[:GUEST]`")
	f.BoolVar(&to.SSHAgent, "ssh-agent", false, "let it sign with your ssh agent; the keys stay outside")
	f.StringVar(&to.Level, "level", "", "a `LEVEL`: strict (the workspace is read-only), standard (the default) or none (no sandbox)")
	f.BoolVar(&to.BestEffort, "best-effort", false, "run with no sandbox where this machine cannot build one")
	f.BoolVar(&to.Nested, "nested", false, "let programs build sandboxes of their own, which weakens the guards")
	f.StringVar(&to.Memory, "memory", "", "limit memory to a `SIZE` such as 4GiB")
	f.StringVar(&to.CPUs, "cpus", "", "limit CPU time to that of `N` cores")
	f.StringVar(&to.PIDs, "pids", "", "limit processes and threads to `N`")
	f.StringVar(&to.TmpSize, "tmp-size", "", "limit each temporary directory to a `SIZE` (default: half of memory)")
	f.DurationVar(&to.Timeout, "timeout", 0, "end the command after a `DURATION` such as 90s, with status 124")
}
