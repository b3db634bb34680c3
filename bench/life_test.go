package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// up starts a lasting sandbox with the flags that run gets.
func (r *rig) up(name string) {
	run := r.paddock()
	r.Paddock(slices.Concat([]string{"up", name}, run[2:len(run)-1])...).OK()
}

func join(r *rig) []row {
	const rounds = 41
	r.up("lasting")
	f := r.compare(rounds, sandboxes{baseline: r.paddock(), paddock: []string{"paddock", "exec", "-s", "lasting", "--"}}, func(sandbox []string) float64 {
		result := r.command(sandbox, "true").Run()
		result.OK()
		return result.Took.Seconds() * 1000
	})
	return []row{{"exec into a running sandbox, against run", "%.1f ms", f, f.paddock / f.baseline, "%.2f times its time", atMost(1)}}
}

// sum adds up a number from the files of each of the user's processes that match a pattern below /proc/PID.
func (r *rig) sum(files, number string) (total float64) {
	find := regexp.MustCompile(number)
	for _, pid := range r.Processes() {
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", pid, files))
		for _, path := range paths {
			content, _ := os.ReadFile(path)
			if match := find.FindSubmatch(content); match != nil {
				n, _ := strconv.ParseFloat(string(match[1]), 64)
				total += n
			}
		}
	}
	if total == 0 {
		r.b.Fatalf("no process has %s in %s", number, files)
	}
	return total
}

// idleCPU returns the percentage of a core that the user's processes take over a period, once they have settled.
func (r *rig) idleCPU(period time.Duration) float64 {
	time.Sleep(2 * time.Second)
	nanoseconds := func() float64 { return r.sum("task/*/schedstat", `^(\d+)`) }
	before := nanoseconds()
	time.Sleep(period)
	return 100 * max(nanoseconds()-before, 1) / float64(period) // the table takes 0 for not measured
}

func idle(r *rig) []row {
	r.up("lasting")
	r.Paddock("exec", "-s", "lasting", "--", "./download", "https://"+secretHost).OK()
	cpu := r.idleCPU(10 * time.Second)
	resident := r.sum("status", `VmRSS:\s*(\d+) kB`) / 1024
	return []row{
		{"Idle sandbox, resident memory", "%.1f MiB", figures{paddock: resident}, resident, "%.1f MiB", atMost(40)},
		{"Idle sandbox, CPU", "%.4f%%", figures{paddock: cpu}, cpu, "%.4f%% of a core", atMost(0.1)},
	}
}

func hundred(r *rig) []row {
	const count, rounds = 100, 11
	for i := range count {
		r.up(fmt.Sprint("box", i))
	}
	var took []float64
	for range rounds {
		result := r.Paddock("list")
		if strings.Count(result.OK(), " running  ") != count {
			r.b.Fatal(result)
		}
		took = append(took, result.Took.Seconds()*1000)
	}
	each := r.sum("smaps_rollup", `Pss:\s*(\d+) kB`) / 1024 / count
	var watchers float64
	for _, pid := range r.Processes() {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range open {
			// A guest only holds a copy of its supervisor's.
			if kind, _ := os.Readlink(path); kind == "anon_inode:inotify" && lab.Name(pid) == "paddock-supervisor" {
				watchers++
			}
		}
	}
	for i := range count {
		r.Paddock("exec", "-s", fmt.Sprint("box", i), "--", "true").OK()
	}
	return []row{
		{"list, with 100 running", "%.1f ms", figures{paddock: median(took)}, median(took), "%.1f ms", atMost(200)},
		{"Memory of each of the 100", "%.1f MiB", figures{paddock: each}, each, "%.1f MiB", target{}},
		{"inotify instances of the 100", "%.0f", figures{paddock: watchers}, watchers, "%.0f", atMost(128)},
	}
}
