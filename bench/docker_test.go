package bench

import (
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func dockerWall(r *rig) []row {
	const downloads, files = 5, 11_000
	lab.Need(r.b, "docker")
	paddock := behindDocker(r, lab.Docker)
	rows := []row{dockerStart(r, paddock, "Start behind docker, against docker run")}
	download := r.compare(downloads, sandboxes{paddock: paddock}, func(sandbox []string) float64 {
		return r.figure(sandbox, "./download", "https://"+openHost) / 1e6
	})
	manyFiles(r.Lab, files)
	rows = append(rows, dockerStart(r, paddock, "The same on 11,000 files"))
	r.b.Run("Volume", func(b *testing.B) {
		r := newRig(b)
		manyFiles(r.Lab, files)
		rows = append(rows, dockerStart(r, behindDocker(r, lab.BlindDocker), "The same with those files in a volume"))
	})
	return append(rows, row{"TLS download behind docker", "%.0f MB/s", download, download.paddock, "%.0f MB/s", atLeast(100)})
}

// behindDocker returns the words that run a command behind the docker wall on that engine.
func behindDocker(r *rig, engine lab.Engine) []string {
	r.UseEngine(engine, lab.Debian)
	r.ShareImage(lab.Debian)
	return append([]string{"paddock", "run", "--wall", "docker", "--image", lab.Debian.Path(r.b)}, r.paddock()[2:]...)
}

func dockerStart(r *rig, paddock []string, title string) row {
	const starts = 15
	docker := []string{"docker", "run", "--rm", "--network", "none", "-v", r.Project + ":" + r.Project, "lab/debian"}
	both := sandboxes{baseline: docker, paddock: paddock}
	measure := func(sandbox []string) float64 {
		took := r.milliseconds(append(sandbox[:len(sandbox):len(sandbox)], "true"))
		// The janitor would slow whichever comes next.
		r.Eventually("the container to go", func() bool { return len(r.Processes()) == 0 })
		return took
	}
	r.compare(2, both, measure)
	start := r.compare(starts, both, measure)
	return row{title, "%.1f ms", start, start.paddock / start.baseline, "%.2f times its time", atMost(1.5)}
}
