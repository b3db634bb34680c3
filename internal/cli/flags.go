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
	f.DurationVar(&to.Timeout, "timeout", 0, "end the command after a `DURATION` such as 90s, with status 124")
}
