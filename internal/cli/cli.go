// Package cli is paddock's command line: flags in, text out.
package cli

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// app is one invocation.
type app struct {
	status int
}

// Main runs the command line and returns the exit status.
func Main(args []string) int {
	a := new(app)
	root := a.rootCommand()
	root.SetArgs(args)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(usageError)
	cmd, err := root.ExecuteC()
	if err == nil {
		return a.status
	}
	notify(msg.Escape(err.Error()))
	next := msg.Hint(err)
	if next == "" && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) {
		next = "make room on that disk"
	} else if next == "" {
		next = "see " + cmd.CommandPath() + " --help"
	}
	notify("hint: " + msg.Escape(next))
	return sandbox.StatusOf(err)
}

func usageError(cmd *cobra.Command, err error) error {
	next := "see " + cmd.CommandPath() + " --help"
	if cmd.Flags().Lookup("safe") != nil || cmd.Name() == "shell" {
		next += "; the program's own arguments go after --"
	}
	return msg.WithHint(err, next)
}

// notify writes to stderr, since stdout belongs to the command.
func notify(lines string) { fmt.Fprint(os.Stderr, msg.Signed(lines)) }

// addCompletion adds cobra's own verb, which on its own answers an unknown shell with help and status 0.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = func(*cobra.Command, []string) error {
				return msg.WithHint(errors.New("completion needs a shell that it knows"), "write paddock completion bash, zsh, fish or powershell")
			}
		}
	}
}
