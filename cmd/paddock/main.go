// Command paddock runs coding agents in a sandbox.
package main

import (
	"io"
	"log"
	"os"

	"github.com/paddock-sandbox/paddock/internal/cli"
	"github.com/paddock-sandbox/paddock/internal/doctor"
	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/supervisor"
	"github.com/paddock-sandbox/paddock/internal/verify"
)

func main() {
	guest.Main()
	doctor.Main()
	verify.Main()
	// net/http logs what a server sends unasked, which could hold an echoed secret.
	log.SetOutput(io.Discard)
	supervisor.Main()
	os.Exit(cli.Main(os.Args[1:]))
}
