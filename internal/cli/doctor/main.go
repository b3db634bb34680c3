package doctor

import (
	"fmt"
	"os"
)

// The doctor starts its own binary with one of these hidden verbs. They begin with two underscores because the binary
// may be another program that uses the Go API, and has verbs of its own.
const (
	idleVerb = "__idle" // exits at once
	nestVerb = "__nest" // tests whether --nested works
	wallVerb = "__wall" // tests a wall, for CheckWall
)

// Main does the work of a hidden verb and exits, if the process was started with one. Otherwise it returns at once.
func Main() {
	if len(os.Args) == 2 && os.Args[1] == idleVerb {
		os.Exit(0)
	}
	if len(os.Args) == 3 && os.Args[1] == wallVerb {
		os.Exit(reportWall(os.Args[2]))
	}
	if len(os.Args) != 2 || os.Args[1] != nestVerb {
		return
	}
	if err := tryNestedNamespaces(); err != nil {
		fmt.Fprintln(os.Stderr, "making namespaces:", err)
		os.Exit(1)
	}
	os.Exit(0)
}
