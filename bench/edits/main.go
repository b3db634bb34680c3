// Command edits times how long an edit of a file takes to cross the gate. Its arguments are two files of the workspace,
// and the words that start a command in a sandbox, where it runs itself. It edits the first file outside and the second inside.
// It prints the median and the worst milliseconds of the way in, and then of the way out. Both sides must have the same clock.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"
)

const (
	rounds = 21
	// pause lets the gate finish with one edit before the next is made.
	pause        = 50 * time.Millisecond
	pollInterval = 500 * time.Microsecond
	timeout      = 30 * time.Second
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: edits FILE FILE SANDBOX...")
	}
	inward, outward, sandbox := os.Args[1], os.Args[2], os.Args[3:]
	if len(sandbox) == 0 {
		inside(inward, outward)
	} else {
		outside(inward, outward, sandbox)
	}
}

// inside prints when it is ready, when it sees each edit, and when it makes each of its own.
func inside(inward, outward string) {
	fmt.Println(time.Now().UnixNano())
	for round := range rounds {
		fmt.Println(await(inward, round).UnixNano())
		fmt.Println(edit(outward, round).UnixNano())
	}
	// The end of the command would hurry the last edit along.
	_, err := io.Copy(io.Discard, os.Stdin)
	check(err)
}

func outside(inward, outward string, sandbox []string) {
	cmd := exec.Command(sandbox[0], append(sandbox[1:], "edits", inward, outward)...)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	check(err)
	stdout, err := cmd.StdoutPipe()
	check(err)
	check(cmd.Start())
	printed := bufio.NewReader(stdout)
	nextTime := func() time.Time {
		var nanoseconds int64
		_, err := fmt.Fscanln(printed, &nanoseconds)
		check(err)
		return time.Unix(0, nanoseconds)
	}
	nextTime()
	var in, out []float64
	for round := range rounds {
		edited := edit(inward, round)
		in = append(in, nextTime().Sub(edited).Seconds()*1000)
		edited = nextTime()
		out = append(out, await(outward, round).Sub(edited).Seconds()*1000)
	}
	stdin.Close()
	check(cmd.Wait())
	slices.Sort(in)
	slices.Sort(out)
	fmt.Println(in[rounds/2], in[rounds-1], out[rounds/2], out[rounds-1])
}

func content(round int) string { return fmt.Sprintln("edit", round) }

// edit returns the time just before it wrote.
func edit(path string, round int) time.Time {
	time.Sleep(pause)
	began := time.Now()
	check(os.WriteFile(path, []byte(content(round)), 0o644))
	return began
}

// await returns the time at which it saw an edit.
func await(path string, round int) time.Time {
	for began := time.Now(); time.Since(began) < timeout; time.Sleep(pollInterval) {
		got, _ := os.ReadFile(path) // an error is one more way of not being there yet
		if string(got) == content(round) {
			return time.Now()
		}
	}
	log.Fatalf("edit %d of %s never arrived", round, path)
	return time.Time{}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
