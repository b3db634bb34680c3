package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// anyNumber is the upper bound that lets argsBetween accept any number of arguments.
const anyNumber = -1

// argsBetween accepts from least to most arguments. Its errors never quote an argument, because the user may have
// typed a key in the wrong place.
func argsBetween(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		hint := "write " + cmd.UseLine()
		if len(args) < least {
			return msg.WithHint(errors.New("an argument is missing"), hint)
		}
		if most == anyNumber || len(args) <= most {
			return nil
		}
		if most == 0 && cmd.Flags().Lookup("sandbox") != nil {
			hint += "; to name a sandbox, add -s NAME"
		}
		return msg.WithHint(errors.New("there are too many arguments"), hint)
	}
}

// optionalArg returns the first argument, or "" if there is none.
func optionalArg(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// splitAtDash returns the arguments before "--" and those after it.
func splitAtDash(cmd *cobra.Command, args []string) (before, after []string) {
	dash := cmd.ArgsLenAtDash()
	if dash < 0 {
		return args, nil
	}
	return args[:dash], args[dash:]
}

// absolutePath resolves a path that the user typed against the directory that they are in.
func absolutePath(ws workspace.Workspace, typed string) string {
	if filepath.IsAbs(typed) {
		return filepath.Clean(typed)
	}
	return filepath.Join(ws.Dir, typed)
}

// workspacePaths converts paths that the user typed into paths relative to the workspace's root. The paths need not
// exist, but must lie in the workspace.
func workspacePaths(ws workspace.Workspace, typed []string) ([]string, error) {
	var paths []string
	for _, word := range typed {
		path := absolutePath(ws, word)
		// The path may reach the workspace through a symlink, so look for a parent that resolves to the root.
		for dir := path; dir != "/" && !host.Within(ws.Root, path); dir = filepath.Dir(dir) {
			if target, err := filepath.EvalSymlinks(dir); err == nil && target == ws.Root {
				path = ws.Root + path[len(dir):]
			}
		}
		if word == "" || !host.Within(ws.Root, path) {
			return nil, msg.WithHint(fmt.Errorf("%s is not in the workspace, %s", msg.Quote(word), msg.Escape(ws.Root)), "name a path in it")
		}
		paths = append(paths, strings.TrimPrefix(path[len(ws.Root):], "/"))
	}
	return paths, nil
}
