package bench

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// baselineVariable names the binary of the last release, by its absolute path.
const baselineVariable = "PADDOCK_BENCH_BASELINE"

// gate measures what it costs that a sandbox works on its own copy. Each piece has a user and a project to itself.
func gate(r *rig) (rows []row) {
	for _, piece := range []part{
		{"Release", againstRelease},
		{"Medium", func(r *rig) []row { return project(r, 11_000) }},
		{"Large", func(r *rig) []row { return project(r, 110_000) }},
		{"First", firstStart},
		{"Npm", npmInstall},
	} {
		r.b.Run(piece.name, func(b *testing.B) { rows = append(rows, piece.measure(newRig(b))...) })
	}
	return rows
}

// milliseconds times a command that must succeed.
func (r *rig) milliseconds(command []string) float64 {
	result := r.command(command).Run()
	result.OK()
	return result.Took.Seconds() * 1000
}

// warm compares two commands, after rounds that fill the caches of each.
func (r *rig) warm(rounds int, baseline, paddock []string) figures {
	s := sandboxes{baseline: baseline, paddock: paddock}
	r.compare(2, s, r.milliseconds)
	return r.compare(rounds, s, r.milliseconds)
}

func againstRelease(r *rig) []row {
	released := os.Getenv(baselineVariable)
	if released == "" {
		r.b.Skip(baselineVariable + " names no binary to compare with")
	}
	manyFiles(r.Lab, 100)
	run := func(binary, home string) []string {
		return slices.Concat([]string{"env", "PADDOCK_HOME=" + r.Path(home), binary}, r.paddock()[1:], []string{"true"})
	}
	f := r.warm(41, run(released, "~/released"), run("paddock", "~/current"))
	return []row{{"Warm start, 100 files, against the last release", "%.1f ms", f, f.paddock / f.baseline, "%.2f times its time", atMost(1)}}
}

// project takes the measures that depend on the number of files.
func project(r *rig, files int) []row {
	r.WriteFile(".gitignore", ".env\n*.tar\n")
	manyFiles(r.Lab, files)
	r.Sh("sleep 1 && git status").OK() // git reads again every file that is as new as its index
	f := r.warm(11, []string{"git", "status"}, append(r.paddock(), "true"))
	rows := []row{{"warm start, against git status", "%.0f ms", f, f.paddock / f.baseline, "%.2f times its time", atMost(1.5)}}
	rows = append(rows, edits(r)...)
	rows = append(rows, fileWork(r, files)...)
	cpu := r.idleCPU(3 * time.Second)
	rows = append(rows, row{"idle sandbox, CPU", "%.4f%%", figures{paddock: cpu}, cpu, "%.4f%% of a core", atMost(0.01)})
	for i := range rows {
		rows[i].name = fmt.Sprintf("%d files: %s", files, rows[i].name)
	}
	return rows
}

func edits(r *rig) (rows []row) {
	files := []string{"src/module0/package0/file0.go", "src/module1/package25/file0.go"}
	printed := strings.NewReader(r.Run("edits", append(files, r.paddock()...)...).OK())
	for _, name := range []string{"a host edit shows inside, median", "the same, worst", "an edit inside lands, median", "the same, worst"} {
		var took float64
		must(fmt.Fscan(printed, &took))
		rows = append(rows, row{name, "%.1f ms", figures{paddock: took}, took, "%.1f ms", atMost(100)})
	}
	return rows
}

// firstStart starts an agent in a project of which paddock has no copy yet.
func firstStart(r *rig) []row {
	const files, rounds = 50_000, 3
	lab.Need(r.b, "claude")
	r.Setenv("ANTHROPIC_API_KEY", key)
	r.WriteFile(".gitignore", ".env\nnode_modules/\n")
	manyFiles(r.Lab, files)
	r.addHistory()
	r.addDependencies()
	mebibytes := func(dirs string) float64 {
		// An overlay leaves an empty directory that du cannot enter.
		return r.figure(nil, "sh", "-c", "du -sck --apparent-size "+dirs+" 2>/dev/null | tail -n 1 | cut -f1") / 1024
	}
	var took, silent []float64
	for round := range rounds {
		r.Setenv("PADDOCK_HOME", r.Path(fmt.Sprint("~/paddock", round)))
		cmd := r.Command("paddock", "claude", "--", "--version")
		progress := &progressWatch{began: time.Now()}
		cmd.Stderr = progress
		result := cmd.Run()
		if result.Status != 0 || !strings.Contains(result.Stdout, "Claude Code") {
			r.b.Fatal(result, progress.printed.String())
		}
		took, silent = append(took, result.Took.Seconds()), append(silent, progress.first(result.Took).Seconds())
	}
	size := figures{baseline: mebibytes(".git/objects node_modules"), paddock: mebibytes(`"$PADDOCK_HOME/state"`)}
	return []row{
		{"First start of an agent, 50,000 files", "%.2f s", figures{paddock: median(took)}, median(took), "%.2f s", atMost(4)},
		{"Until it shows progress, or ends", "%.2f s", figures{paddock: median(silent)}, median(silent), "%.2f s", atMost(1.5)},
		// A copy of either would be over a third.
		{"Its state, against history and dependencies", "%.0f MiB", size, size.paddock / size.baseline, "%.2f of their size", atMost(0.1)},
	}
}

// A progressWatch takes paddock's stderr, and notes when that first tells of the copy.
type progressWatch struct {
	began   time.Time
	printed bytes.Buffer
	after   time.Duration
}

func (p *progressWatch) Write(text []byte) (int, error) {
	p.printed.Write(text)
	if p.after == 0 && strings.Contains(p.printed.String(), "files so far") {
		p.after = time.Since(p.began)
	}
	return len(text), nil
}

// first returns how long it took until progress was shown, or all of the time if none was.
func (p *progressWatch) first(all time.Duration) time.Duration {
	if p.after == 0 {
		return all
	}
	return p.after
}

// addHistory puts 5,000 commits on main, which hold 200 MiB and leave one small file.
func (r *rig) addHistory() {
	const commits, size = 5000, 42 << 10
	var stream bytes.Buffer
	for n := range commits {
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter A <a@example.com> %d +0000\ndata 0\n", 1_000_000_000+n)
		if n == 0 {
			stream.WriteString("from refs/heads/main^0\n")
		}
		fmt.Fprintf(&stream, "M 100644 inline asset\ndata %d\n%s\n", size, r.block[n*100:][:size])
	}
	cmd := r.Command("git", "-c", "core.compression=0", "fast-import", "--quiet", "--depth=0", "--big-file-threshold=1")
	cmd.Stdin = &stream
	cmd.Run().OK()
	r.Sh("git reset -q --hard").OK()
}

// addDependencies makes a node_modules of 30,000 files and 120 MiB.
func (r *rig) addDependencies() {
	const packages, files = 1500, 20
	content := fmt.Appendf(nil, "// %x\n", r.block[:2<<10])
	for p := range packages {
		dir := r.Mkdir(fmt.Sprintf("node_modules/p%d/lib", p))
		r.AsUser(func() (err error) {
			for f := 0; f < files && err == nil; f++ {
				err = os.WriteFile(fmt.Sprintf("%s/file%d.js", dir, f), content, 0o644)
			}
			return err
		})
	}
}
