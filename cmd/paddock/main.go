// Command paddock runs coding agents in a sandbox.
package main

import (
	"os"

	"github.com/paddock-sandbox/paddock/internal/cli"
	"github.com/paddock-sandbox/paddock/internal/guest"
)

func main() {
	guest.Main()
	os.Exit(cli.Main(os.Args[1:]))
}
