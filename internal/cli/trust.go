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

func grants(f *config.File) string {
	return fmt.Sprintf("%s asks for:\n  %s\n", msg.Escape(f.Path), strings.Join(f.Grants(), "\n  "))
}

// askTrust asks about each file that needs it. With no terminal it leaves them untrusted, which fails the Spec.
func askTrust(c *config.Config) error {
	if err := c.AskTrust(confirmTrust); !errors.Is(err, console.ErrNoTerminal) {
		return err
	}
	return nil
}

func confirmTrust(f *config.File) error {
	yes, err := console.Confirm(grants(f) + "Trust this file as it is now?")
	if err == nil && !yes {
		return msg.WithHint(fmt.Errorf("%s was not trusted", f.Path), "take out what you do not want, or run paddock trust when you have read it")
	}
	return err
}

// confirmOpen asks before a network is opened. Nothing but a person at a terminal can say yes.
func confirmOpen(rule policy.Rule) error {
	what := msg.Escape(fmt.Sprintf("%s (allow %s)", rule.Origin, rule))
	switch yes, err := console.Confirm(what + " opens the network:\nwhatever the sandbox can read, it can send to anyone. Go on?"); {
	case errors.Is(err, console.ErrNoTerminal):
		return msg.WithHint(fmt.Errorf("%s amounts to an open network, which must be confirmed, and %w", what, err),
			"start it from a terminal, or allow the hosts that are needed by name")
	case err == nil && !yes:
		return msg.WithHint(errors.New("the open network was not confirmed"), "allow the hosts that are needed by name")
	default:
		return err
	}
}

func trustCommand() *cobra.Command {
	var request config.Request
	var yes, revoke bool
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Let this project's paddock.mod take effect, as it is now",
		Long: `A project's paddock.mod that does more than deny, mask and protect takes effect only
once you have trusted it. This shows what it asks for, and on a terminal asks you.
After any change to the file, or to one that it pulls in, it needs trust again.`,
		Args: takes(0, 0),
		RunE: withPlace(func(cmd *cobra.Command, _ []string, p place) error {
			c, err := p.load(request)
			if err != nil {
				return err
			}
			if revoke {
				return c.Distrust()
			}
			return trustFiles(cmd, c, yes)
		}),
	}
	addSandboxName(cmd, &request.Sandbox)
	addProfile(cmd, &request.Profile)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "take the trust back")
	cmd.MarkFlagsMutuallyExclusive("yes", "revoke")
	return cmd
}

func trustFiles(cmd *cobra.Command, c *config.Config, yes bool) error {
	if err := c.Check(); err != nil {
		return err
	}
	files, err := c.Untrusted()
	if err == nil && len(files) == 0 {
		notify("nothing here is waiting for trust")
	}
	for _, f := range files {
		err := console.ErrNoTerminal
		if !yes {
			err = confirmTrust(f)
		}
		if errors.Is(err, console.ErrNoTerminal) {
			fmt.Fprint(cmd.OutOrStdout(), grants(f))
		} else if err != nil {
			return err
		}
		if err := c.Trust(f); err != nil {
			return err
		}
		notify("trusted " + msg.Escape(f.Path))
	}
	return err
}
