package cli

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func policyCommand() *cobra.Command {
	list := newManaging("list", "List the policies that a use line can name", 0, 0).forSettings()
	show := newManaging("show NAME", "Show a policy's rules", 1, 1).forSettings().completing(onShelf(store.Store.Policies, "default"))
	refresh := newManaging("refresh [NAME]", "Fetch a policy's blocklists now, or those of all policies and this sandbox", 0, 1)
	remove := newManaging("delete NAME", "Delete a stored policy", 1, 1).completing(onShelf(store.Store.Policies))
	force := remove.Flags().Bool("force", false, "delete it even if a namespace or your own file uses it")
	return family("policy", "Show, refresh and delete named policies",
		shows(list, func(m settings.Manager, _ []string) ([]settings.Policy, error) { return m.Policies(list.Context()) }, policyRows),
		shows(show, func(m settings.Manager, args []string) (settings.Policy, error) {
			return m.Policy(show.Context(), args[0])
		},
			func(p settings.Policy) [][]string {
				return append([][]string{{"RULE", "FROM OR REASON"}}, contentRows(p.Content)...)
			}),
		refresh.forSettings().completing(onShelf(store.Store.Policies)).does(func(m settings.Manager, args []string) error {
			return m.Refresh(refresh.Context(), strings.Join(args, ""))
		}),
		remove.does(func(m settings.Manager, args []string) error { return m.DeletePolicy(args[0], *force) }),
	)
}

func policyRows(all []settings.Policy) [][]string {
	rows := [][]string{{"NAME", "KIND", "RULES", "BLOCKLISTS", "FROM"}}
	for _, p := range all {
		rows = append(rows, []string{p.Name, string(p.Kind), strconv.Itoa(len(p.Rules)), strconv.Itoa(len(p.Blocklists)), cmp.Or(p.Problem, p.From, "paddock")})
	}
	return rows
}

func namespaceCommand() *cobra.Command {
	list := newManaging("list", "List the namespaces and their sandboxes", 0, 0)
	show := newManaging("show NAME", "Show a namespace's settings and sandboxes", 1, 1).completing(onShelf(store.Store.Namespaces, store.DefaultNamespace))
	create := newManaging("create NAME", "Store an empty namespace; paddock apply gives it settings", 1, 1)
	remove := newManaging("delete NAME", "Delete a stored namespace; its sandboxes are kept", 1, 1).completing(onShelf(store.Store.Namespaces))
	force := remove.Flags().Bool("force", false, "delete it even if it has sandboxes")
	return family("namespace", "Group sandboxes that share settings",
		shows(list, func(m settings.Manager, _ []string) ([]*settings.Namespace, error) { return m.Namespaces() }, namespaceRows),
		shows(show, func(m settings.Manager, args []string) (*settings.Namespace, error) { return m.Namespace(args[0]) }, settingRows),
		create.does(func(m settings.Manager, args []string) error { return m.CreateNamespace(args[0]) }),
		remove.does(func(m settings.Manager, args []string) error { return m.DeleteNamespace(args[0], *force) }),
	)
}

func kindsOf(n *settings.Namespace) string {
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
		rows = append(rows, []string{n.Name, kindsOf(n), strconv.Itoa(len(n.Settings)), cmp.Or(strings.Join(names, ", "), "-")})
	}
	return rows
}

func settingRows(n *settings.Namespace) [][]string {
	rows := [][]string{{"SETTING", "VALUE", "FROM"}, {"namespace", n.Name, cmp.Or(n.Problem, kindsOf(n))}}
	for _, s := range n.Settings {
		rows = append(rows, []string{strings.ReplaceAll(string(s.Key), ".", " "), modfile.Entry{Key: s.Key, Args: s.Args}.Value(), s.From})
	}
	for _, member := range n.Sandboxes {
		rows = append(rows, []string{"sandbox", member.Name, cmp.Or(member.Problem, member.Workspace)})
	}
	return rows
}

func applyCommand() *cobra.Command {
	v := newManaging("apply -f FILE|DIR|-", "Store a file's policies and namespaces, for all your projects", 0, 0)
	v.Long = `Store the policy and namespace blocks of a file, of the *.mod files in a directory,
or of stdin. From then on they count as your own, and need no trust: read a file first,
or look at it with --dry-run. Nothing is stored unless all of it is sound.`
	paths := v.Flags().StringArrayP("file", "f", nil, "read `PATH`, a file or a directory, or - for stdin; may repeat")
	v.Flags().BoolVar(&v.dryRun, "dry-run", false, "show what would change, and fetch and store nothing")
	return shows(v, func(m settings.Manager, _ []string) ([]*settings.Applied, error) {
		if len(*paths) == 0 {
			return nil, msg.WithHint(errors.New("no file to apply"), "write paddock apply -f FILE")
		}
		return m.Apply(v.Context(), *paths, v.InOrStdin(), v.dryRun)
	}, func(all []*settings.Applied) (rows [][]string) {
		add := func(prefix string, lines ...string) {
			for _, line := range lines {
				rows = append(rows, []string{prefix + line})
			}
		}
		for _, a := range all {
			if v.dryRun {
				a.Result += " (dry run)"
			}
			add(a.Block+" "+a.Name+": ", a.Result)
			add("  - ", a.Removed...)
			add("  + ", a.Added...)
			add("  ! ", a.Warnings...)
		}
		return rows
	})
}
