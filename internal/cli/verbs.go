package cli

import "github.com/spf13/cobra"

// addVerbs lists every verb, under the heading that it has in the help.
func (a *app) addVerbs(root *cobra.Command) {
	group := func(title string, verbs ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, verb := range verbs {
			verb.GroupID = title
		}
		root.AddCommand(verbs...)
	}
	group("Run something in this directory's sandbox:", append(a.agentCommands(),
		a.runCommand(),
		a.shellCommand(),
		a.execCommand(),
	)...)

	group("Keep a sandbox running:",
		upCommand(),
		a.attachCommand(),
		downCommand(),
		pauseCommand(),
		resumeCommand(),
		destroyCommand(),
		listCommand(),
		statusCommand(),
		watchCommand(),
	)

	group("Work on a ticket:",
		a.workCommand(),
		a.worktreeCommand(),
		prCommand(),
	)

	group("Review a run:",
		diffCommand(),
		a.logCommand(),
		checkpointCommand(),
		undoCommand(),
		restoreCommand(),
	)

	group("Change and explain the rules:",
		whyCommand(),
		netCommand(),
		forwardCommand(),
	)

	group("Settings:",
		initCommand(),
		trustCommand(),
		configCommand(),
		policyCommand(),
		namespaceCommand(),
		applyCommand(),
		a.authCommand(),
	)

	// Verbs about this machine.
	root.AddCommand(
		a.doctorCommand(),
		a.verifyCommand(),
		versionCommand(),
	)
	addCompletion(root)
}
