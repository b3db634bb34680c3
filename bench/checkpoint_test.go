package bench

import (
	"fmt"
	"os"
	"strings"
)

func checkpoints(r *rig) []row {
	const dirs, files, rounds = 1000, 50, 11
	rules := "node_modules/\n/dist\ndocs/**/*.html\n"
	for n := range 27 {
		rules += fmt.Sprintf("*.x%d\n", n)
	}
	r.WriteFile(".gitignore", rules+".env\n")
	r.WriteFile("node_modules/p/index.js", "ignored")
	for d := range dirs {
		dir := r.Mkdir(fmt.Sprintf("src/module%d/package%d", d/25, d))
		r.AsUser(func() (err error) {
			for f := 0; f < files && err == nil; f++ {
				err = os.WriteFile(fmt.Sprintf("%s/file%d.go", dir, f), fmt.Appendln(nil, d, f), 0o644)
			}
			return err
		})
	}
	// git reads again every file that is as new as its index.
	r.Sh("git -c core.bigFileThreshold=1 add . && git -c gc.auto=0 commit -qm files && git gc -q && sleep 1 && git status").OK()
	s := sandboxes{baseline: []string{"git", "status"}, paddock: []string{"paddock", "checkpoint"}}
	measure := func(command []string) float64 {
		result := r.command(command).Run()
		if result.OK(); command[0] == "paddock" && !strings.Contains(result.Stderr, "holds 500") {
			r.b.Fatal(result)
		}
		return result.Took.Seconds() * 1000
	}
	disk := func() float64 {
		return r.figure(nil, "sh", "-c", "du -sk ~/.local/state/paddock/checkpoints | cut -f1")
	}
	r.compare(2, s, measure)
	before := disk()
	f := r.compare(rounds, s, measure)
	added := (disk() - before) / rounds

	// The checkpoint before a run is only a mark, and the gate keeps the one file that the run replaces.
	before = disk()
	for range rounds {
		r.command(r.paddock(), "sh", "-c", "date +%N >src/module0/package0/file0.go").Run().OK()
	}
	marked := (disk() - before) / rounds
	return []row{
		{"Checkpoint, 50,000 files", "%.0f ms", f, f.paddock / f.baseline, "%.2f times git status", atMost(2)},
		{"Checkpoint's disk", "%.1f KiB", figures{paddock: added}, added, "%.1f KiB", atMost(16)},
		{"Disk for undoing a run that changes one file", "%.1f KiB", figures{paddock: marked}, marked, "%.1f KiB", atMost(32)},
	}
}
