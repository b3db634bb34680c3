// Command execs runs true by os/exec and by the Go API in turn, with its output captured, and prints the median milliseconds of each.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os/exec"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock"
)

const rounds = 501

func main() {
	paddock.Main()
	ctx := context.Background()
	cfg := paddock.Config{
		Allow:   []string{"files.example.com"},
		Secrets: []paddock.Secret{{Name: "API_KEY", Value: "made-up-key-for-the-benchmark", Hosts: []string{"api.example.com"}}},
	}
	box, err := cfg.Ensure(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()
	var outside, inside []time.Duration
	for range rounds {
		start := time.Now()
		cmd := exec.CommandContext(ctx, "true")
		cmd.Stdout, cmd.Stderr = new(bytes.Buffer), new(bytes.Buffer)
		if err := cmd.Run(); err != nil {
			log.Fatal(err)
		}
		outside, start = append(outside, time.Since(start)), time.Now()
		if result, err := box.Exec(ctx, paddock.Job{Args: []string{"true"}}); err != nil || result.Status != 0 {
			log.Fatal(result.Status, err)
		}
		inside = append(inside, time.Since(start))
	}
	fmt.Println(median(outside), median(inside))
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
