package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func syncCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "sync [NAME] [PATH...]",
		Short: "Apply the changes that wait for review, or that are still in a pod",
		Long: `Apply the changes that wait for review, or that are still in a pod.

A sandbox that was started with --review keeps its changes to itself until you run
this. Give PATHs to apply only some of them. Read them first with paddock diff.`,
		Example: `  paddock sync
  paddock sync src docs/api.md
  paddock sync -s job-1 -- src`,
	}
	addSandboxNameFlag(cmd, &name)
	cmd.RunE = withEnvironment(func(cmd *cobra.Command, args []string, env environment) error {
		dash := cmd.ArgsLenAtDash()
		firstMayBeName := name == "" && len(args) > 0 && dash != 0
		if firstMayBeName && env.isSandbox(args[0]) {
			// Without "--", nothing tells a sandbox from a file of the same name.
			if _, err := os.Lstat(filepath.Join(env.dir, args[0])); err == nil && dash < 0 {
				return msg.WithHint(fmt.Errorf("%s names both a sandbox and a path", args[0]),
					fmt.Sprintf("write paddock sync -s %s for the sandbox, or paddock sync ./%[1]s for the path", args[0]))
			}
			name, args = args[0], args[1:]
		}
		box, err := config.FindExisting(env.host, env.store, env.dir, name)
		if err != nil {
			return err
		}
		paths, err := env.sandboxPaths(box, args)
		if err != nil {
			return err
		}
		defer env.syncTicket(cmd.Context(), box)
		return env.client(box).Sync(cmd.Context(), env.host, paths)
	})
	return cmd
}

// isSandbox reports whether word names a sandbox that exists, even if that sandbox's record is damaged.
func (env environment) isSandbox(word string) bool {
	id, err := store.ParseID(word)
	if err != nil {
		return false
	}
	box, _ := env.store.Find(id) // Find sets Dir even when it fails.
	_, err = os.Lstat(box.Dir)
	return err == nil
}

// sandboxPaths converts paths that the user typed into paths relative to the root of a sandbox's workspace.
func (env environment) sandboxPaths(box store.Sandbox, typed []string) ([]string, error) {
	if len(typed) == 0 {
		return nil, nil
	}
	identity, err := env.identify(box.ID.String())
	if err != nil {
		return nil, err
	}
	return workspacePaths(identity.Workspace, typed)
}
