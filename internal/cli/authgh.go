package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func authImportGitHubCommand() *cobra.Command {
	v := newSettingsVerb("gh [[HOST/]OWNER/NAME...]", "Let git and gh in this project's sandboxes use your gh login", argsBetween(0, anyNumber))
	v.Long = v.Short + `.

The login works only for the repositories that you name, or else for the project's origin. Submodules
of the same owner can be read. A sandbox can push, and open and comment on pull requests and issues.
It cannot merge, approve, change settings or add keys. The token stays with gh, outside the sandbox.

Run this once in each project. Running it again replaces what that project was given.`
	v.Example = `  paddock auth import gh
  paddock auth import gh me/shop acme/shop --read acme/docs`
	var request settings.GitHubRequest
	v.Flags().StringArrayVar(&request.Read, "read", nil, "also let the sandboxes read this `REPOSITORY`")
	v.Flags().BoolVar(&request.ReadOnly, "read-only", false, "let the sandboxes read, but change nothing")
	return v.withAction(func(m settings.Manager, args []string) error {
		request.Write = args
		return m.ImportGitHub(v.Context(), request)
	})
}

// describeGitHubImport returns the cell that `paddock auth status` shows for an import of the gh login.
func describeGitHubImport(imported *store.GitHubImport) string {
	text := "from gh, for " + string(imported.Project) + " on " + imported.Host
	if len(imported.Write) > 0 {
		text += "; writes " + strings.Join(imported.Write, ", ")
	}
	if len(imported.Read) > 0 {
		text += "; reads " + strings.Join(imported.Read, ", ")
	}
	return msg.Escape(text)
}
