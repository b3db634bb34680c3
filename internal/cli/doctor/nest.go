package doctor

import (
	"fmt"
	"os"
)

// The verbs under which a binary does nothing, tries --nested, or tries a wall. It may be another program's, with verbs of its own.
const (
	idleVerb = "__idle"
	nestVerb = "__nest"
	wallVerb = "__wall"
)

// Main takes over the process if it was started for a trial, and otherwise returns at once.
func Main() {
	if len(os.Args) == 2 && os.Args[1] == idleVerb {
		os.Exit(0)
	} else if len(os.Args) == 3 && os.Args[1] == wallVerb {
		os.Exit(reportWall(os.Args[2]))
	}
	if len(os.Args) != 2 || os.Args[1] != nestVerb {
		return
	}
	if err := nest(); err != nil {
		fmt.Fprintln(os.Stderr, "making namespaces:", err)
		os.Exit(1)
	}
	os.Exit(0)
}
