package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/console"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/text"
)

func (a *app) rootCommand() *cobra.Command {
	root := a.agentCommand((*config.Config).DefaultAgent)
	root.Use = "paddock [flags] [-- ARGS]"
	root.Short = "Run coding agents in a sandbox"
	root.Long = `paddock runs a coding agent, or any command, in a sandbox. It can edit the project
and reach allowed hosts. It cannot read the rest of your home, reach any other
host, or see your API keys.

With no verb, it starts the default agent: that of paddock.mod, or the first that
is installed.`
	root.Example = `  paddock claude
  paddock claude --allow docs.example.com -- --continue
  paddock run --no-network -- make test`
	root.Version = version().Version
	root.SetVersionTemplate("paddock {{.Version}}\n")
	root.SuggestionsMinimumDistance = 2
	root.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
			return nil
		}
		next := "see paddock --help; to run a program, write paddock run -- " + text.Quote(args[0])
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			next = "did you mean paddock " + near[0] + "?"
		}
		return hint.With(fmt.Errorf("unknown verb %q", args[0]), next)
	}

	a.addVerbs(root)
	return root
}

func (a *app) agentCommands() []*cobra.Command {
	var verbs []*cobra.Command
	for _, profile := range agent.All() {
		cmd := a.agentCommand(func(*config.Config) (agent.Profile, error) { return profile, nil })
		cmd.Use = profile.Name + " [flags] [-- ARGS]"
		cmd.Short = "Run " + profile.Title + ", with its prompts off and its key outside"
		verbs = append(verbs, cmd)
	}
	return verbs
}

func (a *app) runCommand() *cobra.Command {
	cmd := a.sandboxCommand(func(_ *config.Config, o *sandbox.Options) error {
		if len(o.Args) == 0 {
			return hint.With(errors.New("no command to run"), "write paddock run -- COMMAND")
		}
		return nil
	})
	cmd.Use = "run [flags] -- COMMAND [ARGS]"
	cmd.Short = "Run one command; nothing that it starts outlives it"
	cmd.Example = `  paddock run -- npm test
  paddock run --secret API_KEY@api.example.com -- ./report.sh
  paddock run --share ~/datasets:/data --timeout 10m -- python3 train.py`
	return cmd
}

func (a *app) shellCommand() *cobra.Command {
	cmd := a.sandboxCommand(func(_ *config.Config, o *sandbox.Options) error {
		o.Shell = true
		return nil
	})
	cmd.Use = "shell [flags] [-- ARGS]"
	cmd.Short = "Open your shell"
	return cmd
}

func (a *app) agentCommand(choose func(*config.Config) (agent.Profile, error)) *cobra.Command {
	var safe bool
	cmd := a.sandboxCommand(func(c *config.Config, o *sandbox.Options) error {
		profile, err := choose(c)
		o.Agent, o.Safe = &profile, safe
		return err
	})
	cmd.Flags().BoolVar(&safe, "safe", false, "leave the agent's own permission prompts on")
	return cmd
}

// sandboxCommand makes a verb that starts a sandbox. choose says what runs in it.
func (a *app) sandboxCommand(choose func(*config.Config, *sandbox.Options) error) *cobra.Command {
	var request config.Request
	cmd := &cobra.Command{DisableFlagsInUseLine: true, RunE: func(cmd *cobra.Command, args []string) error {
		p, err := here()
		if err != nil {
			return err
		}
		c, err := p.load(request)
		if err != nil {
			return err
		}
		if err := askTrust(c); err != nil {
			return err
		}
		o := sandbox.Options{Host: p.host, Store: p.store, Args: args, Notify: notify}
		if err := choose(c, &o); err != nil {
			return err
		}
		var notices []string
		if o.Spec, notices, err = c.Spec(config.Purpose{Agent: o.Agent, Args: args}); err != nil {
			return err
		}
		notify(strings.Join(notices, "\n"))
		if err := confirmOpen(o.Spec.Layers); err != nil {
			return err
		}
		if o.Box, err = c.Open(p.store); err != nil {
			return err
		}
		a.status, err = sandbox.Run(cmd.Context(), o, console.Streams{os.Stdin, os.Stdout, os.Stderr})
		return err
	}}
	addSandboxFlags(cmd, &request)
	// What follows the command's name is the command's, even with no "--".
	cmd.Flags().SetInterspersed(false)
	return cmd
}
