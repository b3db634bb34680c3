package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// family makes a verb that only holds others. Left to itself, cobra answers an unknown one with help and status 0.
func family(name, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, SuggestionsMinimumDistance: 2, RunE: func(cmd *cobra.Command, args []string) error {
		var names []string
		for _, verb := range verbs {
			names = append(names, verb.Name())
		}
		next := "write " + cmd.CommandPath() + " " + strings.Join(names, "|")
		if len(args) == 0 {
			return msg.WithHint(errors.New(name+" needs a verb"), next)
		} else if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			next = "did you mean " + cmd.CommandPath() + " " + near[0] + "?"
		}
		return msg.WithHint(fmt.Errorf("unknown verb %q for %s", msg.Clip(args[0]), name), next)
	}}
	cmd.AddCommand(verbs...)
	return cmd
}

// A managing is a verb that acts through a Manager.
type managing struct {
	*cobra.Command
	request config.Request
	dryRun  bool
}

const anyNumber = -1

// takes lets a verb have from least to most arguments. No error repeats them, as one may be a key.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		next := "write " + cmd.UseLine()
		if len(args) < least {
			return msg.WithHint(errors.New("an argument is missing"), next)
		} else if most == anyNumber || len(args) <= most {
			return nil
		}
		if most == 0 && cmd.Flags().Lookup("sandbox") != nil {
			next += "; to name a sandbox, add -s NAME"
		}
		return msg.WithHint(errors.New("there are too many arguments"), next)
	}
}

// newManaging makes a verb that takes from least to most arguments.
func newManaging(use, short string, least, most int) *managing {
	return &managing{Command: &cobra.Command{
		Use: use, Short: short, ValidArgsFunction: cobra.NoFileCompletions, Args: takes(least, most),
	}}
}

func (v *managing) manager() (settings.Manager, error) {
	open := store.Open
	if v.dryRun {
		open = store.Look
	}
	p, err := hereWith(open)
	v.request.Dir = p.dir
	return settings.Manager{Host: p.host, Store: p.store, Request: v.request, Notify: notify}, err
}

// does completes the verb with its action.
func (v *managing) does(action func(m settings.Manager, args []string) error) *cobra.Command {
	v.RunE = func(_ *cobra.Command, args []string) error {
		m, err := v.manager()
		if err != nil {
			return err
		}
		return action(m, args)
	}
	return v.Command
}

// shows completes a verb that prints what it gets, as tables or as JSON.
func shows[T any](v *managing, get func(m settings.Manager, args []string) (T, error), table func(T) [][]string) *cobra.Command {
	asJSON := addJSON(v.Command)
	return v.does(func(m settings.Manager, args []string) error {
		value, err := get(m, args)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(v.OutOrStdout(), value)
		}
		return printTable(v.OutOrStdout(), table(value))
	})
}

func (v *managing) completion(names func(settings.Manager) []string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		m, err := v.manager()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return names(m), cobra.ShellCompDirectiveNoFileComp
	}
}

// completing has the shell offer names for the verb's arguments.
func (v *managing) completing(names func(settings.Manager) []string) *managing {
	v.ValidArgsFunction = v.completion(names)
	return v
}

// forSandbox gives the verb -s.
func (v *managing) forSandbox() *managing {
	addSandboxName(v.Command, &v.request.Sandbox)
	// This fails only if the flag has a completion already.
	_ = v.RegisterFlagCompletionFunc("sandbox", v.completion(func(m settings.Manager) (names []string) {
		for _, id := range m.Store.SandboxIDs() {
			names = append(names, id.String())
		}
		return names
	}))
	return v
}

// forSettings gives the verb -s and --profile.
func (v *managing) forSettings() *managing {
	addProfile(v.Command, &v.request.Profile)
	return v.forSandbox()
}

// onShelf completes the names of stored policies or namespaces, and some more.
func onShelf(shelf func(store.Store) store.Shelf, more ...string) func(settings.Manager) []string {
	return func(m settings.Manager) []string {
		names, _ := shelf(m.Store).Names() // a completion has nowhere to show an error
		return append(names, more...)
	}
}
