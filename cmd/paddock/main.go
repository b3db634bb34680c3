// Command paddock runs coding agents in a sandbox.
package main

import (
	"io"
	"log"
	"os"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/cli"
)

func main() {
	paddock.Main()
	// net/http logs what a server sends unasked, which could hold an echoed secret.
	log.SetOutput(io.Discard)
	os.Exit(cli.Main(os.Args[1:]))
}
