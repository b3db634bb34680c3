package bench

import "github.com/paddock-sandbox/paddock/internal/lab"

func dockerWall(r *rig) []row {
	const starts, downloads = 21, 5
	lab.Need(r.b, "docker")
	r.UseEngine(lab.Docker, lab.Debian)
	r.ShareImage(lab.Debian)
	docker := []string{"docker", "run", "--rm", "--network", "none", "-v", r.Project + ":" + r.Project, "lab/debian"}
	paddock := append([]string{"paddock", "run", "--wall", "docker", "--image", lab.Debian.Path(r.b)}, r.paddock()[2:]...)
	start := r.compare(starts, sandboxes{baseline: docker, paddock: paddock}, func(sandbox []string) float64 {
		result := r.command(sandbox, "true").Run()
		result.OK()
		// The janitor would slow whichever comes next.
		r.Eventually("the container to go", func() bool { return len(r.Processes()) == 0 })
		return result.Took.Seconds() * 1000
	})
	download := r.compare(downloads, sandboxes{paddock: paddock}, func(sandbox []string) float64 {
		return r.figure(sandbox, "./download", "https://"+openHost) / 1e6
	})
	return []row{
		{"Start behind docker, against docker run", "%.1f ms", start, start.paddock / start.baseline, "%.2f times its time", atMost(1.5)},
		{"TLS download behind docker", "%.0f MB/s", download, download.paddock, "%.0f MB/s", atLeast(100)},
	}
}
