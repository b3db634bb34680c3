package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/console"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/text"
)

func (a *app) rootCommand() *cobra.Command {
	root := a.agentCommand(agent.Default)
	root.Use = "paddock [flags] [-- ARGS]"
	root.Short = "Run coding agents in a sandbox"
	root.Long = `paddock runs a coding agent, or any command, in a sandbox. It can edit the project
and reach allowed hosts. It cannot read the rest of your home, reach any other
host, or see your API keys.

With no verb, it starts the first agent that is installed.`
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
		cmd := a.agentCommand(func(host.Host) agent.Profile { return profile })
		cmd.Use = profile.Name + " [flags] [-- ARGS]"
		cmd.Short = "Run " + profile.Title + ", with its prompts off and its key outside"
		verbs = append(verbs, cmd)
	}
	return verbs
}

func (a *app) runCommand() *cobra.Command {
	cmd := a.sandboxCommand(func(_ host.Host, o *sandbox.Options) error {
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
	cmd := a.sandboxCommand(func(_ host.Host, o *sandbox.Options) error {
		o.Shell = true
		return nil
	})
	cmd.Use = "shell [flags] [-- ARGS]"
	cmd.Short = "Open your shell"
	return cmd
}

func (a *app) agentCommand(choose func(host.Host) agent.Profile) *cobra.Command {
	var safe bool
	cmd := a.sandboxCommand(func(h host.Host, o *sandbox.Options) error {
		o.Agent, o.Safe = new(choose(h)), safe
		return nil
	})
	cmd.Flags().BoolVar(&safe, "safe", false, "leave the agent's own permission prompts on")
	return cmd
}

// sandboxCommand makes a verb that starts a sandbox. choose says what runs in it.
func (a *app) sandboxCommand(choose func(host.Host, *sandbox.Options) error) *cobra.Command {
	var flags config.Flags
	cmd := &cobra.Command{DisableFlagsInUseLine: true, RunE: func(cmd *cobra.Command, args []string) error {
		h, err := host.Current()
		if err != nil {
			return err
		}
		o := sandbox.Options{Host: h, Args: args, Notify: notify}
		if err := choose(h, &o); err != nil {
			return err
		}
		dir, err := os.Getwd()
		if err != nil {
			return hint.With(fmt.Errorf("finding the current directory: %w", err), "change to a project's directory")
		}
		if o.Store, err = store.Open(h); err != nil {
			return err
		}
		request := config.Request{Dir: dir, Flags: flags, Agent: o.Agent, Args: args}
		var notices []string
		if o.Spec, notices, err = config.Resolve(h, o.Store, request); err != nil {
			return err
		}
		for _, notice := range append(notices, o.Store.Notice) {
			notify(notice)
		}
		a.status, err = sandbox.Run(cmd.Context(), o, console.Streams{os.Stdin, os.Stdout, os.Stderr})
		return err
	}}
	addSandboxFlags(cmd, &flags)
	return cmd
}
