package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// lifeCommand makes a verb that takes a sandbox's name as an argument or by -s.
func lifeCommand(use, short string, name *string, run func(*cobra.Command, place) error) *cobra.Command {
	return &cobra.Command{
		Use: use + " [NAME]", Short: short, Args: takes(0, 1), ValidArgsFunction: completeSandboxes,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && *name != "" && *name != args[0] {
				return msg.WithHint(fmt.Errorf("two sandboxes are named, %s and %s", *name, args[0]), "name one")
			} else if len(args) == 1 {
				*name = args[0]
			}
			p, err := here()
			if err != nil {
				return err
			}
			return run(cmd, p)
		},
	}
}

// existingCommand makes a verb about a sandbox that has been used.
func existingCommand(use, short string, run func(*cobra.Command, place, supervisor.Client) error) *cobra.Command {
	var name string
	cmd := lifeCommand(use, short, &name, func(cmd *cobra.Command, p place) error {
		box, err := config.Existing(p.host, p.store, p.dir, name)
		if err != nil {
			return err
		}
		return run(cmd, p, supervisor.Client{Store: p.store, Box: box, Notify: notify})
	})
	addSandboxName(cmd, &name)
	return cmd
}

func completeSandboxes(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	if p, err := here(); err == nil {
		boxes, _ := p.store.Sandboxes()
		for _, box := range boxes {
			names = append(names, box.ID.String())
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func upCommand() *cobra.Command {
	var request config.Request
	cmd := lifeCommand("up [flags]", "Start the sandbox, and keep it running until down", &request.Sandbox, func(_ *cobra.Command, p place) error {
		return up(p, request)
	})
	cmd.DisableFlagsInUseLine = true
	cmd.Long = cmd.Short + ".\nA NAME gives this directory another sandbox, with a home and rules of its own."
	cmd.Example = `  paddock up --allow docs.example.com -p 3000
  paddock up job-1 --wall kubernetes --image registry.example.com/dev:1`
	addSandboxFlags(cmd, &request, "timeout", "best-effort")
	return cmd
}

func up(p place, request config.Request) error {
	v, err := p.opener(request, supervisor.Use{}).Visit()
	if err != nil {
		return err
	}
	// A hook that failed may have been mended in its file, which only a start takes up.
	if status := v.Status(true); status.FailedHook != "" && len(status.Changed) > 0 && len(status.Sessions) == 0 {
		if err := v.Restart(); err != nil {
			return err
		}
	}
	if err := v.Up(); err != nil {
		return err
	}
	notify(v.Box.ID.String() + " is up")
	return nil
}

func (a *app) attachCommand() *cobra.Command {
	var session int
	cmd := existingCommand("attach", "Return to an agent or a shell that was left running", func(cmd *cobra.Command, p place, c supervisor.Client) (err error) {
		streams := console.Streams{os.Stdin, os.Stdout, os.Stderr}
		defer p.syncTicket(cmd.Context(), c.Box)
		if err := p.wake(c); err != nil {
			return err
		}
		a.status, err = c.Attach(cmd.Context(), session, streams)
		if session != 0 || !errors.Is(err, supervisor.ErrNotRunning) && !errors.Is(err, supervisor.ErrNoSession) {
			return err
		}
		use := supervisor.Use{Agent: c.Box.Record.LastAgent, Shell: c.Box.Record.LastAgent == ""}
		notify("nothing was left running there, so this starts " + cmp.Or(use.Agent, "a shell"))
		return a.exec(cmd.Context(), p, p.opener(config.Request{Sandbox: c.Box.ID.String()}, use))
	})
	cmd.Long = cmd.Short + ".\n\nCtrl-\\ leaves it running again, and so does closing the terminal. Where nothing was left,\nthis starts the agent that ran there last, or else a shell."
	cmd.Flags().IntVar(&session, "session", 0, "return to the session `ID` that status shows, not to the latest")
	return cmd
}

func downCommand() *cobra.Command {
	var force bool
	cmd := existingCommand("down", "Stop the sandbox and all that runs in it; its home stays", func(cmd *cobra.Command, p place, c supervisor.Client) error {
		defer p.syncTicket(cmd.Context(), c.Box)
		was, err := c.Down()
		if err != nil {
			return err
		}
		left, err := c.Rescue(cmd.Context(), p.host, force)
		if err == nil {
			notify(c.Box.ID.String() + map[bool]string{true: " is down", false: " was not running"}[was || left])
		}
		return err
	})
	cmd.Flags().BoolVar(&force, "force", false, "remove a pod or a volume even if its work cannot be brought back")
	return cmd
}

func pauseCommand() *cobra.Command {
	return existingCommand("pause", "Stop every process in the sandbox, until resume", func(_ *cobra.Command, _ place, c supervisor.Client) error {
		err := c.Pause()
		if err == nil {
			notify(c.Box.ID.String() + " is paused")
		}
		return err
	})
}

func snapshotCommand() *cobra.Command {
	return existingCommand("snapshot", "Save a sandbox of the vm wall to disk and free its memory, until its next use", func(_ *cobra.Command, _ place, c supervisor.Client) error {
		err := c.Snapshot()
		if err == nil || errors.Is(err, supervisor.ErrNotRunning) && c.Box.Record.Wanted.Asleep != nil {
			notify(c.Box.ID.String() + " is saved; paddock resume carries on")
			return nil
		}
		return err
	})
}

// wake carries on from the sandbox's snapshot, if it has one.
func (p place) wake(c supervisor.Client) error {
	if c.Box.Record.Wanted.Asleep == nil {
		return nil
	}
	v, err := p.opener(config.Request{Sandbox: c.Box.ID.String()}, supervisor.Use{}).Visit()
	if err != nil {
		return err
	}
	return v.Wake()
}

func resumeCommand() *cobra.Command {
	return existingCommand("resume", "Continue a sandbox that is paused, parked or in a snapshot", func(_ *cobra.Command, p place, c supervisor.Client) error {
		if err := p.wake(c); err != nil {
			return err
		}
		err := c.Resume()
		if errors.Is(err, supervisor.ErrNotRunning) && c.Box.Record.Wanted.Up {
			return up(p, config.Request{Sandbox: c.Box.ID.String()})
		} else if err == nil {
			notify(c.Box.ID.String() + " is running")
		}
		return err
	})
}
