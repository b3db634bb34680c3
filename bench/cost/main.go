// Cost runs a command with no output. It prints the CPU time of that and all it waited for, in milliseconds, and the
// peak memory of the largest of them, in MiB. A process's peak starts at its parent's, so the parent must be as small as this.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

func main() {
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "cost:", err)
		os.Exit(1)
	}
	if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
		fmt.Println(float64(usage.Utime.Nano()+usage.Stime.Nano())/1e6, float64(usage.Maxrss)/1024)
	}
}
