package bench

import (
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// twinProject is where the baseline works. In the project itself, the gate would be busy carrying its changes inside.
const twinProject = "~/twin"

// A job is a script that is timed. reset runs on the host before it. proof runs there after it, and must print want.
type job struct {
	name, reset, script, proof, want string
	target                           target
}

// upWithTwin copies the project, and starts a lasting sandbox on the original.
func (r *rig) upWithTwin() {
	r.Sh(`cp -a . "$1" && sleep 1 && git status && git -C "$1" status`, r.Path(twinProject)).OK()
	r.up("lasting")
}

// compareJob times a job outside and by paddock exec, which returns only when its changes have landed.
func (r *rig) compareJob(rounds int, j job) row {
	measure := func(sandbox []string) float64 {
		dir := r.Project
		if sandbox == nil {
			dir = r.Path(twinProject)
		}
		run := func(sandbox []string, script string) lab.Result {
			cmd := r.command(sandbox, "sh", "-ec", script)
			cmd.Dir = dir
			return cmd.Run()
		}
		run(nil, j.reset).OK()
		run(sandbox, "").OK() // this waits until the reset has reached the copy
		result := run(sandbox, j.script)
		if got := result.OK() + run(nil, j.proof).OK(); got != j.want {
			r.b.Fatalf("%s under %v printed %q, want %q", j.name, sandbox, got, j.want)
		}
		return result.Took.Seconds() * 1000
	}
	s := sandboxes{paddock: []string{"paddock", "exec", "-s", "lasting", "--"}}
	r.compare(1, s, measure) // each side has caches of its own to fill
	f := r.compare(rounds, s, measure)
	return row{j.name, "%.0f ms", f, f.paddock / f.baseline, "%.2f times its time", j.target}
}

// fileWork leaves its sandbox up.
func fileWork(r *rig, files int) (rows []row) {
	const unpack = "tar xf sources.tar --one-top-level=unpacked"
	const reset, count = "rm -rf unpacked", "find unpacked -type f | wc -l"
	r.WriteFile("sources.tar", sources(r.block))
	r.Sh("git checkout -q .").OK()
	r.upWithTwin()
	for _, j := range []job{
		{name: "git status", script: "git status --porcelain"},
		{name: "read all", script: "find src -type f -exec cat {} + | wc -l", want: fmt.Sprint(files)},
		{name: "unpack 10,000 and remove", reset: reset, script: unpack + "; rm -r unpacked", proof: count, want: "0"},
		{name: "unpack 10,000 and keep", reset: reset, script: unpack, proof: count, want: "10000"},
	} {
		j.target = atMost(1.3)
		rows = append(rows, r.compareJob(3, j))
	}
	return rows
}

func npmInstall(r *rig) []row {
	const packages, files = 50, 50
	lab.Need(r.b, "npm", "node")
	r.Unsetenv("NODE_EXTRA_CA_CERTS") // the rig sets it for srt
	for f := range files {
		r.WriteFile(fmt.Sprintf("~/package/lib/file%d.js", f), fmt.Sprintf("// %x\n", r.block[f<<10:][:1<<10]))
	}
	var dependencies []string
	for p := range packages {
		r.WriteFile("~/package/package.json", fmt.Sprintf(`{"name": "p%d", "version": "1.0.0"}`, p))
		r.Sh(`mkdir -p tarballs && tar czf "tarballs/p$1.tgz" -C ~ package`, fmt.Sprint(p)).OK()
		dependencies = append(dependencies, fmt.Sprintf(`"p%d": "file:tarballs/p%[1]d.tgz"`, p))
	}
	r.WriteFile("package.json", `{"dependencies": {`+strings.Join(dependencies, ", ")+`}}`)
	r.WriteFile(".gitignore", ".env\nnode_modules/\n")
	r.upWithTwin()
	return []row{r.compareJob(3, job{
		name: "npm install of 2,500 files", reset: "rm -rf node_modules package-lock.json",
		script: "npm install --offline --silent --no-audit --no-fund --no-update-notifier",
		proof:  "find node_modules -name '*.js' | wc -l", want: fmt.Sprint(packages * files), target: atMost(1.5),
	})}
}
