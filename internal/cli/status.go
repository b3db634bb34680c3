package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func listCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the sandboxes", Args: takes(0, 0)}
	asJSON := addJSON(cmd)
	cmd.RunE = withPlace(func(cmd *cobra.Command, _ []string, p place) error {
		all, errs := supervisor.List(p.store, false)
		for _, err := range errs {
			notify(msg.Escape(err.Error()))
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), all)
		}
		rows := [][]string{{"NAME", "STATE", "RUNNING", "WORKSPACE"}}
		for _, s := range all {
			var titles []string
			for _, session := range s.Sessions {
				titles = append(titles, session.Title)
			}
			rows = append(rows, []string{s.Name, s.Label(), msg.Clip(strings.Join(titles, ", ")), s.Workspace})
		}
		return printTable(cmd.OutOrStdout(), rows)
	})
	return cmd
}

func statusCommand() *cobra.Command {
	var asJSON *bool
	cmd := existingCommand("status", "Show the sandbox's state, sessions and ports", func(cmd *cobra.Command, p place, c supervisor.Client) error {
		s := c.Status(true)
		notify(strings.Join(c.Unread(), ""))
		if c.Box.Record.Ticket != nil {
			return p.printTicketStatus(cmd, s, &c.Box, *asJSON)
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), s)
		}
		return printTable(cmd.OutOrStdout(), statusRows(s))
	})
	asJSON = addJSON(cmd)
	return cmd
}

func statusRows(s supervisor.Status) [][]string {
	state := s.Label()
	if !s.Since.IsZero() {
		state += " since " + s.Since.Local().Format(time.DateTime)
	}
	switch {
	case s.Reason == "incompatible":
		state += "; another build of paddock started it, and paddock down stops it"
	case s.Wanted == "up" && s.State == supervisor.Stopped:
		state += "; any use starts it again"
	case s.Wanted == "up":
		state += ", until paddock down"
	}
	rows := [][]string{{"sandbox", s.Name}, {"workspace", s.Workspace}, {"state", state}}
	if s.Wall != "" {
		rows = append(rows, []string{"wall", s.Wall})
	}
	for _, flag := range s.Flags {
		rows = append(rows, []string{"flag", config.Flag{Name: flag.Name, Value: flag.Value}.String()})
	}
	for _, session := range s.Sessions {
		seen := map[bool]string{true: "attached", false: "detached"}[session.Attached]
		rows = append(rows, []string{fmt.Sprint("session ", session.ID), session.Title + ", " + seen})
	}
	if s.Memory > 0 {
		rows = append(rows, []string{"memory", fmt.Sprintf("%d MiB", s.Memory>>20)}, []string{"processes", fmt.Sprint(s.Processes)})
	}
	for _, f := range s.Forwards {
		auto := map[bool]string{true: " (auto)"}[f.Auto]
		rows = append(rows, []string{fmt.Sprint("port ", f.Guest), fmt.Sprintf("localhost:%d%s", f.Host, auto)})
	}
	if s.FailedHook != "" {
		rows = append(rows, []string{"on create", fmt.Sprintf("%q failed; paddock up tries it again", s.FailedHook)})
	}
	for _, path := range s.Changed {
		rows = append(rows, []string{"config", path + " has changed since the start; the next start takes it up"})
	}
	return rows
}
