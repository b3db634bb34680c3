// Command program prints the paths that binary.Find returns for it, given a cache directory.
package main

import (
	"fmt"
	"log"
	"os"
	_ "os/user" // needs libc
	"runtime"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func main() {
	if len(os.Args) == 1 {
		fmt.Println("running")
		return
	}
	guest, err := binary.Find(host.Host{}, os.Args[1], runtime.GOARCH)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n%s\n", guest.Path, guest.Libraries)
}
