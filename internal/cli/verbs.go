package cli

import "github.com/spf13/cobra"

// addVerbs lists every verb, under the heading that it has in the help.
func (a *app) addVerbs(root *cobra.Command) {
	group := func(title string, verbs ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, verb := range verbs {
			verb.GroupID, verb.SuggestFor = title, otherWords(verb.Name())
		}
		root.AddCommand(verbs...)
	}
	group("Run something in this directory's sandbox:", append(a.agentCommands(),
		a.runCommand(),
		a.shellCommand(),
		a.execCommand(),
		mcpCommand(),
	)...)

	group("Keep a sandbox running:",
		upCommand(),
		a.attachCommand(),
		downCommand(),
		syncCommand(),
		pauseCommand(),
		snapshotCommand(),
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

	group("This machine:",
		imageCommand(),
		a.doctorCommand(),
		a.verifyCommand(),
	)

	root.AddCommand(versionCommand())
	addCompletion(root)
}

// otherWords lists what people try for a verb, from other tools. They are answered with the verb's name, and run nothing.
func otherWords(verb string) []string {
	switch verb {
	case "up":
		return []string{"start", "create"}
	case "down":
		return []string{"stop", "kill"}
	case "destroy":
		return []string{"rm", "remove", "delete"}
	case "list":
		return []string{"ps"}
	case "image":
		return []string{"pull", "build"}
	case "net":
		return []string{"allow", "deny", "network"}
	case "forward":
		return []string{"ports", "publish"}
	}
	return nil
}
