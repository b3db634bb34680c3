package cli

import (
	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

// A settingsVerb builds a verb that does its work through a settings.Manager. Create one with newSettingsVerb, add
// flags and completions, and finish it with withAction or withReport.
type settingsVerb struct {
	*cobra.Command
	request config.Request
	// dryRun makes the Manager open the store without writing to it.
	dryRun bool
}

// A settingsAction is the work of a settingsVerb.
type settingsAction func(m settings.Manager, args []string) error

func newSettingsVerb(use, short string, args cobra.PositionalArgs) *settingsVerb {
	return &settingsVerb{Command: &cobra.Command{Use: use, Short: short, Args: args, ValidArgsFunction: cobra.NoFileCompletions}}
}

// manager opens the environment, and returns a Manager for the sandbox and profile that the flags select.
func (v *settingsVerb) manager() (settings.Manager, error) {
	openStore := store.Open
	if v.dryRun {
		openStore = store.OpenForDryRun
	}
	env, err := openEnvironmentWith(openStore)
	v.request.Dir = env.dir
	return settings.Manager{Host: env.host, Store: env.store, Request: v.request, Notify: notify}, err
}

// withAction sets what the verb does, and returns the finished command.
func (v *settingsVerb) withAction(action settingsAction) *cobra.Command {
	v.RunE = func(_ *cobra.Command, args []string) error {
		m, err := v.manager()
		if err != nil {
			return err
		}
		return action(m, args)
	}
	return v.Command
}

// withReport finishes a verb that prints the result of get: as the table that rows returns, or with --json as JSON.
func withReport[T any](verb *settingsVerb, get func(m settings.Manager, args []string) (T, error), rows func(T) [][]string) *cobra.Command {
	asJSON := addJSONFlag(verb.Command)
	return verb.withAction(func(m settings.Manager, args []string) error {
		value, err := get(m, args)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(verb.OutOrStdout(), value)
		}
		return printTable(verb.OutOrStdout(), rows(value))
	})
}

// completionFunc adapts a function that lists names to cobra's shell completion.
func (v *settingsVerb) completionFunc(names func(settings.Manager) []string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		m, err := v.manager()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return names(m), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeArgs makes the shell offer names when it completes the verb's arguments.
func (v *settingsVerb) completeArgs(names func(settings.Manager) []string) {
	v.ValidArgsFunction = v.completionFunc(names)
}

// withSandboxFlag adds -s, with completion of the sandboxes' names.
func (v *settingsVerb) withSandboxFlag() *settingsVerb {
	addSandboxNameFlag(v.Command, &v.request.Sandbox)
	// Registering fails only if the flag has a completion already.
	_ = v.RegisterFlagCompletionFunc("sandbox", v.completionFunc(func(m settings.Manager) (names []string) {
		for _, id := range m.Store.SandboxIDs() {
			names = append(names, id.String())
		}
		return names
	}))
	return v
}

// withConfigFlags adds -s and --profile, which together select the config files.
func (v *settingsVerb) withConfigFlags() *settingsVerb {
	addProfileFlag(v.Command, &v.request.Profile)
	return v.withSandboxFlag()
}

// storedNames returns a completion that offers the names of the stored policies or namespaces, and the built-in ones.
func storedNames(collection func(store.Store) store.Definitions, builtIn ...string) func(settings.Manager) []string {
	return func(m settings.Manager) []string {
		names, _ := collection(m.Store).Names() // A completion has nowhere to show an error.
		return append(names, builtIn...)
	}
}
