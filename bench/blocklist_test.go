package bench

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// blocklist compares a sandbox that has a list of a million names with one that has none.
func blocklist(r *rig) []row {
	const rounds, names = 41, 1_000_000
	var list strings.Builder
	for i := range names {
		fmt.Fprintf(&list, "0.0.0.0 ads%d.tracker.example\n", i)
	}
	r.Serve("lists.example.com", lab.Text(list.String()))
	r.WriteFile("paddock.mod", "sandbox ( network ( deny ads.example ) )")
	r.WriteFile("paddock.mod.listed", `sandbox ( network ( deny source "https://lists.example.com/hosts" ) )`)
	r.Paddock("trust", "--profile", "listed").OK()
	s := sandboxes{baseline: []string{"paddock", "run", "--"}, paddock: []string{"paddock", "run", "--profile", "listed", "--"}}
	if answer := r.command(s.paddock, "curl", "-sS", "ads999999.tracker.example").Run().OK(); !strings.Contains(answer, "in the list") {
		r.b.Fatalf("the list is not in force: %s", answer)
	}

	took := r.compare(rounds, s, func(sandbox []string) float64 {
		result := r.command(sandbox, "true").Run()
		result.OK()
		return result.Took.Seconds() * 1000
	})
	peak := r.compare(1, s, func(sandbox []string) float64 {
		cmd := r.command(sandbox, "sh", "-c", "curl -s ads1.tracker.example; echo holding; exec sleep 60").Start()
		cmd.WaitFor("holding")
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		if err != nil {
			r.b.Fatal(err)
		}
		kibibytes, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]), 64)
		return kibibytes / 1024
	})
	return []row{
		{"Start with a list of a million names, against none", "%.1f ms", took, took.paddock - took.baseline, "%.1f ms more", atMost(20)},
		{"Memory with that list, against none", "%.1f MiB", peak, peak.paddock - peak.baseline, "%.1f MiB more", atMost(30)},
	}
}
