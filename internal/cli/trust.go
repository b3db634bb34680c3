package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// describeGrants lists what a config file would allow if it were trusted.
func describeGrants(f *config.File) string {
	return fmt.Sprintf("%s asks for:\n  %s\n", msg.Escape(f.Path), strings.Join(f.Grants(), "\n  "))
}

// askTrust asks the user about each config file that needs trust. Without a terminal the files stay untrusted, so that
// the start fails later with an explanation.
func askTrust(c *config.Config) error {
	if err := c.AskTrust(confirmTrust); !errors.Is(err, console.ErrNoTerminal) {
		return err
	}
	return nil
}

// confirmTrust shows what a file asks for, and returns nil only if the user agrees.
func confirmTrust(f *config.File) error {
	yes, err := console.Confirm(describeGrants(f) + "Trust this file as it is now?")
	if err == nil && !yes {
		return msg.WithHint(fmt.Errorf("%s was not trusted", f.Path), "take out what you do not want, or run paddock trust when you have read it")
	}
	return err
}

// confirmOpen asks before a rule opens the whole network. Only a person at a terminal can agree; no flag can.
func confirmOpen(rule policy.Rule) error {
	what := msg.Escape(fmt.Sprintf("%s (allow %s)", rule.Origin, rule))
	yes, err := console.Confirm(what + " opens the network:\nwhatever the sandbox can read, it can send to anyone. Go on?")
	if errors.Is(err, console.ErrNoTerminal) {
		return msg.WithHint(fmt.Errorf("%s amounts to an open network, which must be confirmed, and %w", what, err),
			"start it from a terminal, or allow the hosts that are needed by name")
	}
	if err == nil && !yes {
		return msg.WithHint(errors.New("the open network was not confirmed"), "allow the hosts that are needed by name")
	}
	return err
}

func trustCommand() *cobra.Command {
	var request config.Request
	var yes, revoke bool
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Approve this project's paddock.mod, so that it takes effect",
		Long: `Approve this project's paddock.mod, so that it takes effect.

A file that only denies, masks and protects needs no approval. For any other, this
shows what the file asks for. On a terminal it then asks you to confirm. You must
approve the file again whenever it, or a file that it includes, has changed.`,
		Args: argsBetween(0, 0),
		RunE: withEnvironment(func(cmd *cobra.Command, _ []string, env environment) error {
			c, err := env.loadConfig(request)
			if err != nil {
				return err
			}
			if revoke {
				return c.Distrust()
			}
			return trustFiles(cmd, c, yes)
		}),
	}
	addSandboxNameFlag(cmd, &request.Sandbox)
	addProfileFlag(cmd, &request.Profile)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "withdraw an earlier approval")
	cmd.MarkFlagsMutuallyExclusive("yes", "revoke")
	return cmd
}

// trustFiles trusts each file that needs it. It asks first, unless assumeYes is set or there is no terminal; in those
// cases it prints what it trusts.
func trustFiles(cmd *cobra.Command, cfg *config.Config, assumeYes bool) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	files, listErr := cfg.Untrusted()
	if listErr == nil && len(files) == 0 {
		notify("nothing here is waiting for trust")
	}
	for _, file := range files {
		confirmed := false
		if !assumeYes {
			err := confirmTrust(file)
			if err != nil && !errors.Is(err, console.ErrNoTerminal) {
				return err
			}
			confirmed = err == nil
		}
		if !confirmed {
			fmt.Fprint(cmd.OutOrStdout(), describeGrants(file))
		}
		if err := cfg.Trust(file); err != nil {
			return err
		}
		notify("trusted " + msg.Escape(file.Path))
	}
	return listErr
}
