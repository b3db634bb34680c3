// Package cli is paddock's command line: flags in, text out.
package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/text"
)

// The exit statuses that are paddock's own. Any other is the command's.
const (
	statusTimeout       = 124
	statusFailure       = 125
	statusNotExecutable = 126
	statusNotFound      = 127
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
	notify(text.Escape(err.Error()))
	next := hint.Of(err)
	if next == "" {
		next = "see " + cmd.CommandPath() + " --help"
	}
	notify("hint: " + text.Escape(next))
	switch {
	case errors.Is(err, sandbox.ErrTimeout):
		return statusTimeout
	case errors.Is(err, link.ErrNotExecutable):
		return statusNotExecutable
	case errors.Is(err, link.ErrNotFound), errors.Is(err, exec.ErrNotFound):
		return statusNotFound
	}
	return statusFailure
}

func usageError(cmd *cobra.Command, err error) error {
	next := "see " + cmd.CommandPath() + " --help"
	if cmd.Flags().Lookup("safe") != nil || cmd.Name() == "shell" {
		next += "; the program's own arguments go after --"
	}
	return hint.With(err, next)
}

// notify writes to stderr, since stdout belongs to the command. An indented line continues the one before.
func notify(lines string) {
	for line := range strings.Lines(lines) {
		if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "paddock") {
			line = "paddock: " + line
		}
		fmt.Fprintln(os.Stderr, strings.TrimSuffix(line, "\n"))
	}
}

// addCompletion adds cobra's own verb, which on its own answers an unknown shell with help and status 0.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = func(*cobra.Command, []string) error {
				return hint.With(errors.New("completion needs a shell that it knows"), "write paddock completion bash, zsh, fish or powershell")
			}
		}
	}
}
