// Command bare is the least that a machine's process 1 can be: it loads the modules of its initramfs, and says so.
package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	const dir = "/modules/"
	entries, _ := os.ReadDir(dir)
	word := "ready\n"
	for _, entry := range entries {
		fd, _ := unix.Open(dir+entry.Name(), unix.O_RDONLY, 0)
		if unix.FinitModule(fd, "", 0) != nil {
			word = "failed\n"
		}
	}
	if len(entries) > 0 {
		os.Stdout.WriteString(word)
		time.Sleep(time.Hour)
	}
}
