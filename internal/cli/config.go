package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings/scaffold"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

type configReport struct {
	Sandbox   string          `json:"sandbox"`
	Workspace string          `json:"workspace"`
	Files     []fileReport    `json:"files"`
	Settings  []settingReport `json:"settings"`
}

type fileReport struct {
	Path string `json:"path"`
	// Trusted is false while the file cannot take effect.
	Trusted bool `json:"trusted"`
}

type settingReport struct {
	Key   string   `json:"key"`
	Args  []string `json:"args"`
	Layer string   `json:"layer"`
	// From is a file and its line, a flag, or "default".
	From string `json:"from"`
}

func configCommand() *cobra.Command {
	var request config.Request
	cmd := &cobra.Command{
		Use:   "config [flags]",
		Short: "Print the settings that a sandbox here would get, and where each comes from",
		Args:  takes(0, 0),
	}
	asJSON := addJSON(cmd)
	addSandboxFlags(cmd, &request)
	cmd.RunE = withPlace(func(cmd *cobra.Command, _ []string, p place) error {
		c, err := p.load(request)
		if err != nil {
			return err
		}
		if err := c.Check(); err != nil {
			return err
		}
		untrusted, err := c.Untrusted()
		if err != nil {
			return err
		}
		notify(strings.Join(c.Notices, "\n"))
		report := configReport{Sandbox: c.ID.String(), Workspace: c.Workspace.Root, Files: []fileReport{}}
		rows := [][]string{{"SETTING", "VALUE", "FROM"}, {"sandbox", report.Sandbox, ""}, {"workspace", report.Workspace, ""}}
		for _, f := range c.Files {
			report.Files = append(report.Files, fileReport{f.Path, !slices.Contains(untrusted, f)})
		}
		for _, s := range append(c.Defaults(), c.Effective()...) {
			report.Settings = append(report.Settings, settingReport{string(s.Key), append([]string{}, s.Args...), s.Layer, s.Pos.String()})
			rows = append(rows, []string{strings.ReplaceAll(string(s.Key), ".", " "), s.Value(), s.Origin()})
		}
		for _, f := range untrusted {
			notify(msg.Escape(f.Path) + " is not trusted: nothing starts until you run paddock trust")
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), report)
		}
		return printTable(cmd.OutOrStdout(), rows)
	})
	return cmd
}

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write a short paddock.mod that fits this project",
		Args:  takes(0, 0),
		RunE: withPlace(func(_ *cobra.Command, _ []string, p place) error {
			who, err := p.identify("")
			if err != nil {
				return err
			}
			path, err := scaffold.Write(who.Workspace.Root)
			if err == nil {
				notify("wrote " + msg.Escape(path) + "; paddock config shows what it comes to")
			}
			return err
		}),
	}
}
