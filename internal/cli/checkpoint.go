package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
)

func checkpointCommand() *cobra.Command {
	var sandbox string
	var list, remove bool
	cmd := &cobra.Command{
		Use:   "checkpoint [NAME]",
		Short: "Record the project's files and git state, so that undo can bring them back",
		Long: "Record the project's files and git state, so that undo can bring them back.\n" +
			"Ignored and masked files are not recorded. A checkpoint with a NAME stays until it is removed.",
		Args: takes(0, 1),
	}
	addSandboxName(cmd, &sandbox)
	cmd.Flags().BoolVar(&list, "list", false, "show the checkpoints")
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the checkpoint with that NAME or number")
	asJSON := addJSON(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := append(args, "")[0]
		if list && (remove || len(args) > 0) || remove && name == "" {
			return msg.WithHint(errors.New("--list takes no name, and --remove needs one"), "write paddock checkpoint --list, or paddock checkpoint --remove NAME")
		}
		p, err := here()
		if err != nil {
			return err
		}
		pr, err := p.project(cmd.Context(), sandbox)
		if err != nil {
			return err
		}
		points := pr.checkpoints
		if list {
			return listCheckpoints(cmd.OutOrStdout(), points, *asJSON)
		}
		var c checkpoint.Checkpoint
		said := "removed %s"
		if !remove {
			stop := points.ShowProgress("taking a checkpoint")
			c, err = points.Take(cmd.Context(), name, checkpoint.ByHand)
			stop()
			said = "%s holds " + counted(c.Files, "file") + "; ignored and masked ones are left out"
			for _, line := range c.Notices() {
				notify(line)
			}
		} else if c, err = points.Find(name); err == nil {
			err = points.Remove(cmd.Context(), c)
		}
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), c)
		}
		notify(fmt.Sprintf(said, c))
		return nil
	}
	return cmd
}

func listCheckpoints(out io.Writer, points *checkpoint.Store, asJSON bool) error {
	all, err := points.List()
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(out, all)
	case len(all) == 0:
		notify(checkpoint.ErrNone.Error())
		return nil
	}
	rows := [][]string{{"ID", "TIME", "FILES", "OMITTED", "TAKEN", "NAME"}}
	for _, c := range all {
		files, omitted := strconv.Itoa(c.Files), strconv.Itoa(c.Omitted)
		if c.Mark {
			files, omitted = "-", "-"
		}
		rows = append(rows, []string{strconv.Itoa(c.ID), c.Time.Local().Format(time.DateTime), files, omitted, c.Reason, c.Name})
	}
	return printTable(out, rows)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
