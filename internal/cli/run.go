package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

func (a *app) rootCommand() *cobra.Command {
	root := a.agentCommand(supervisor.DefaultAgent)
	root.Use = "paddock [flags] [-- ARGS]"
	root.Short = "Run coding agents in a sandbox"
	root.Long = `paddock runs a coding agent, or any command, in a sandbox. It can edit the project
and reach allowed hosts. It cannot read the rest of your home, reach any other
host, or see your API keys.

With no verb, it starts the default agent: that of paddock.mod, or the first that
is installed. The flags below are for that agent; each verb has a --help of its own.`
	root.Example = `  paddock claude
  paddock claude --allow docs.example.com -- --continue
  paddock run --no-network -- make test`
	addVersionFlag(root)
	root.SuggestionsMinimumDistance = 2
	root.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
			return nil
		}
		next := "see paddock --help; to run a program, write paddock run -- " + msg.Quote(args[0])
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			next = "did you mean paddock " + near[0] + "?"
		}
		return msg.WithHint(fmt.Errorf("unknown verb %q", args[0]), next)
	}

	a.addVerbs(root)
	return root
}

func (a *app) agentCommands() []*cobra.Command {
	var verbs []*cobra.Command
	for _, profile := range agent.All() {
		cmd := a.agentCommand(profile.Name)
		cmd.Use = profile.Name + " [flags] [-- ARGS]"
		cmd.Short = "Run " + profile.Title + ", with its prompts off and its key outside"
		verbs = append(verbs, cmd)
	}
	return verbs
}

func (a *app) agentCommand(name string) *cobra.Command {
	use := &supervisor.Use{Agent: name}
	cmd := a.sandboxCommand(use, a.exec)
	addAgentFlags(cmd, use)
	return cmd
}

// addAgentFlags gives a verb the flags for starting an agent.
func addAgentFlags(cmd *cobra.Command, use *supervisor.Use) {
	cmd.Flags().BoolVar(&use.Safe, "safe", false, "leave the agent's own permission prompts on")
	cmd.Flags().BoolVar(&use.NoCheckpoint, "no-checkpoint", false, "make no checkpoint of its own for this start, and print no summary")
}

func (a *app) runCommand() *cobra.Command {
	use := &supervisor.Use{}
	cmd := a.sandboxCommand(use, a.run, "idle-timeout")
	cmd.Flags().BoolVar(&use.Checkpoint, "checkpoint", false, "make the checkpoint even if nothing changes, and print a summary at the end")
	cmd.Use = "run [flags] -- COMMAND [ARGS]"
	cmd.Short = "Run one command in a fresh instance; nothing that it starts outlives it"
	cmd.Example = `  paddock run -- npm test
  paddock run --secret API_KEY@api.example.com -- ./report.sh
  paddock run --share ~/datasets:/data --timeout 10m -- python3 train.py
  paddock run --image debian:12 -- cat /etc/os-release`
	return cmd
}

func (a *app) execCommand() *cobra.Command {
	cmd := a.sandboxCommand(&supervisor.Use{}, a.exec)
	cmd.Use = "exec [NAME] [flags] -- COMMAND [ARGS]"
	cmd.Short = "Run a command beside whatever runs in the sandbox"
	cmd.Long = cmd.Short + ", which is started if need be.\nUnlike with run, what the command leaves in the background runs on until the sandbox stops."
	cmd.Example = `  paddock exec -- npm test
  paddock exec job-1 -- git status`
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Flags end at the first word, so a name before "--" leaves them unread.
		if dash := slices.Index(args, "--"); cmd.ArgsLenAtDash() < 0 && dash > 0 && (dash == 1 || strings.HasPrefix(args[1], "-")) {
			if err := cmd.Flags().Parse(append([]string{"--sandbox", args[0]}, args[1:]...)); err != nil {
				return usageError(cmd, err)
			}
			args = cmd.Flags().Args()
		}
		return run(cmd, args)
	}
	return cmd
}

func (a *app) shellCommand() *cobra.Command {
	cmd := a.sandboxCommand(&supervisor.Use{Shell: true}, a.exec)
	cmd.Use = "shell [flags] [-- ARGS]"
	cmd.Short = "Open your shell in the sandbox"
	return cmd
}

type runner func(context.Context, place, *supervisor.Opener) error

// sandboxCommand makes a verb that runs something in a sandbox.
func (a *app) sandboxCommand(use *supervisor.Use, run runner, without ...string) *cobra.Command {
	var request config.Request
	cmd := &cobra.Command{DisableFlagsInUseLine: true, RunE: func(cmd *cobra.Command, args []string) error {
		if use.Args = args; len(args) == 0 && use.Agent == "" && !use.Shell {
			return msg.WithHint(errors.New("no command to run"), "write "+cmd.CommandPath()+" -- COMMAND")
		}
		p, err := here()
		if err != nil {
			return err
		}
		// An agent would take a sandbox's name for a prompt, and start in another.
		if id, err := store.ParseID(strings.Join(args, " ")); err == nil && cmd.ArgsLenAtDash() < 0 && (use.Agent != "" || use.Shell) {
			if _, err := p.store.Find(id); err == nil {
				return msg.WithHint(fmt.Errorf("%s is the name of a sandbox", id), fmt.Sprintf("write %s -s %s, or to pass that word on, put -- before it", cmd.CommandPath(), id))
			}
		}
		return run(cmd.Context(), p, p.opener(request, *use))
	}}
	addSandboxFlags(cmd, &request, without...)
	// What follows the command's name is the command's, even with no "--".
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// opener returns the way into a sandbox for a user, who is asked on the terminal.
func (p place) opener(request config.Request, use supervisor.Use) *supervisor.Opener {
	request.Dir = p.dir
	return &supervisor.Opener{
		Host: p.host, Store: p.store, Request: request, Use: use, Notify: notify, AskTrust: askTrust, ConfirmOpen: confirmOpen,
		BeforeStart: func(o sandbox.Options) error { return o.FetchImage(context.Background()) },
	}
}

// exec runs something in the lasting sandbox, unless it must have an instance to itself.
func (a *app) exec(ctx context.Context, p place, opener *supervisor.Opener) error {
	v, err := opener.Visit()
	if err == nil {
		defer p.syncTicket(ctx, v.Box)
		began := time.Now()
		a.status, err = v.Exec(ctx, console.Streams{os.Stdin, os.Stdout, os.Stderr})
		// An agent that is still listed was detached, and is still at work.
		if err == nil && opener.Use.Agent != "" && !slices.ContainsFunc(v.Status(false).Sessions, isDetached) {
			p.offerQuarantine(ctx, v.Box, began)
		}
	}
	if opener.FallsBack(err) {
		return a.run(ctx, p, opener)
	}
	return err
}

// run runs something in a fresh instance, of which this process is the supervisor.
func (a *app) run(ctx context.Context, p place, opener *supervisor.Opener) error {
	o, err := opener.Fresh(func(notices ...string) { notify(strings.Join(notices, "\n")) })
	if err != nil {
		return err
	}
	defer p.syncTicket(ctx, o.Box)
	began := time.Now()
	a.status, err = sandbox.Run(ctx, o, console.Streams{os.Stdin, os.Stdout, os.Stderr})
	if err == nil && o.Agent != nil {
		p.offerQuarantine(ctx, o.Box, began)
	}
	return err
}

func isDetached(s supervisor.Session) bool { return !s.Attached }
