package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func syncCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "sync [NAME] [PATH...]",
		Short: "Land the changes that wait for review, or only those at PATH, and bring back a pod's work",
		Example: `  paddock sync
  paddock sync src docs/api.md
  paddock sync -s job-1 -- src`,
	}
	addSandboxName(cmd, &name)
	cmd.RunE = withPlace(func(cmd *cobra.Command, args []string, p place) error {
		if name == "" && len(args) > 0 && cmd.ArgsLenAtDash() != 0 && p.isSandbox(args[0]) {
			if _, err := os.Lstat(filepath.Join(p.dir, args[0])); err == nil && cmd.ArgsLenAtDash() < 0 {
				return msg.WithHint(fmt.Errorf("%s names both a sandbox and a path", args[0]),
					fmt.Sprintf("write paddock sync -s %s for the sandbox, or paddock sync ./%[1]s for the path", args[0]))
			}
			name, args = args[0], args[1:]
		}
		box, err := config.Existing(p.host, p.store, p.dir, name)
		if err != nil {
			return err
		}
		paths, err := p.pathsIn(box, args)
		if err != nil {
			return err
		}
		defer p.syncTicket(cmd.Context(), box)
		return supervisor.Client{Store: p.store, Box: box, Notify: notify}.Sync(cmd.Context(), p.host, paths)
	})
	return cmd
}

func (p place) isSandbox(word string) bool {
	id, err := store.ParseID(word)
	if err == nil {
		_, err = os.Lstat(p.sandboxDir(id))
	}
	return err == nil
}

func (p place) sandboxDir(id store.ID) string {
	box, _ := p.store.Find(id) // it sets Dir even if there is no such sandbox
	return box.Dir
}

// pathsIn turns typed paths into paths from the top of a sandbox's workspace.
func (p place) pathsIn(box store.Sandbox, typed []string) ([]string, error) {
	if len(typed) == 0 {
		return nil, nil
	}
	who, err := p.identify(box.ID.String())
	if err != nil {
		return nil, err
	}
	return fromTop(who.Workspace, typed)
}
