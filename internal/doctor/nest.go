package doctor

import (
	"fmt"
	"os"
)

const nestVerb = "__nest"

// Main takes over the process if it was started as the trial of --nested, and otherwise returns at once.
func Main() {
	if len(os.Args) != 2 || os.Args[1] != nestVerb {
		return
	}
	if err := nest(); err != nil {
		fmt.Fprintln(os.Stderr, "making namespaces:", err)
		os.Exit(1)
	}
	os.Exit(0)
}
