package docker

import (
	"fmt"
	"os"

	"github.com/paddock-sandbox/paddock/internal/guest"
)

// Main takes over the process if it was started as a container's guest or as its janitor, and otherwise returns at once.
func Main() {
	var err error
	switch args := os.Args; {
	case len(args) == 3 && args[0] == janitorName:
		err = tidy(args[1], args[2])
	case len(args) == 6 && args[1] == guest.Name && args[2] == roleName:
		err = inhabit(args[3], args[4], args[5] == "true")
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
