package cli

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

func namespaceCommand() *cobra.Command {
	cmd := parentCommand("namespace", "Manage namespaces: groups of sandboxes that share settings",
		namespaceListCommand(), namespaceShowCommand(), namespaceCreateCommand(), namespaceDeleteCommand())
	cmd.Long = cmd.Short + `.

To put a sandbox in a namespace, name it with -s NAMESPACE/NAME.`
	return cmd
}

func namespaceListCommand() *cobra.Command {
	v := newSettingsVerb("list", "List the namespaces and their sandboxes", argsBetween(0, 0))
	get := func(m settings.Manager, _ []string) ([]*settings.Namespace, error) { return m.Namespaces() }
	return withReport(v, get, namespaceRows)
}

func namespaceShowCommand() *cobra.Command {
	v := newSettingsVerb("show NAME", "Show a namespace's settings and sandboxes", argsBetween(1, 1))
	v.completeArgs(storedNames(store.Store.Namespaces, store.DefaultNamespace))
	get := func(m settings.Manager, args []string) (*settings.Namespace, error) { return m.Namespace(args[0]) }
	return withReport(v, get, namespaceDetailRows)
}

func namespaceCreateCommand() *cobra.Command {
	v := newSettingsVerb("create NAME", "Create an empty namespace; use paddock apply to give it settings", argsBetween(1, 1))
	return v.withAction(func(m settings.Manager, args []string) error { return m.CreateNamespace(args[0]) })
}

func namespaceDeleteCommand() *cobra.Command {
	v := newSettingsVerb("delete NAME", "Delete a stored namespace, but keep its sandboxes", argsBetween(1, 1))
	v.completeArgs(storedNames(store.Store.Namespaces))
	force := v.Flags().Bool("force", false, "delete it even if it has sandboxes")
	return v.withAction(func(m settings.Manager, args []string) error { return m.DeleteNamespace(args[0], *force) })
}

// describeKinds lists where a namespace is defined.
func describeKinds(n *settings.Namespace) string {
	var kinds []string
	for _, kind := range n.Kinds {
		kinds = append(kinds, string(kind))
	}
	if n.Problem != "" {
		kinds = append(kinds, "unreadable")
	}
	return cmp.Or(strings.Join(kinds, ", "), "missing")
}

func namespaceRows(all []*settings.Namespace) [][]string {
	rows := [][]string{{"NAME", "KIND", "SETTINGS", "SANDBOXES"}}
	for _, n := range all {
		var names []string
		for _, member := range n.Sandboxes {
			names = append(names, member.Name)
		}
		rows = append(rows, []string{n.Name, describeKinds(n), strconv.Itoa(len(n.Settings)), listCell(names)})
	}
	return rows
}

func namespaceDetailRows(n *settings.Namespace) [][]string {
	rows := [][]string{{"SETTING", "VALUE", "FROM"}, {"namespace", n.Name, cmp.Or(n.Problem, describeKinds(n))}}
	for _, s := range n.Settings {
		value := modfile.Entry{Key: s.Key, Args: s.Args}.Value()
		rows = append(rows, []string{strings.ReplaceAll(string(s.Key), ".", " "), value, s.From})
	}
	for _, member := range n.Sandboxes {
		rows = append(rows, []string{"sandbox", member.Name, cmp.Or(member.Problem, member.Workspace)})
	}
	return rows
}
