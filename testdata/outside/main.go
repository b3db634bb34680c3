// Command agent is a program of someone else's, in a module of its own.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"

	"github.com/paddock-sandbox/paddock"
)

func main() {
	if os.Getenv("FORGET_MAIN") == "" {
		paddock.Main()
	}
	ctx := context.Background()
	fmt.Println("available:", paddock.Available(ctx, "", ""))

	var cfg paddock.Config
	cmd, err := cfg.Command(ctx, paddock.Job{Args: paddock.Shell("echo wrapped: $PADDOCK"), Stdout: os.Stdout}, paddock.Access{})
	check(err)
	check(cmd.Run())

	box, err := cfg.Ensure(ctx, nil)
	check(err)
	check(box.FS(ctx, "/tmp").WriteFile("note", []byte("from the agent"), 0o600))
	result, err := box.Exec(ctx, paddock.Job{Args: []string{"cat", "/tmp/note"}})
	check(err)
	fmt.Printf("exec: %s\n", result.Stdout)
	_, err = box.FS(ctx, os.Getenv("HOME")).ReadFile("private")
	fmt.Println("private:", errors.Is(err, fs.ErrNotExist))
	// It ends without Close, which must leave nothing running either.
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
