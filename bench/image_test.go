package bench

import "github.com/paddock-sandbox/paddock/internal/lab"

func imageStart(r *rig) []row {
	const rounds = 21
	lab.Need(r.b, "docker")
	r.UseEngine(lab.Docker, lab.Busybox)
	docker := []string{"docker", "run", "--rm", "--network", "none", "-v", r.Project + ":" + r.Project, "lab/busybox"}
	paddock := append([]string{"paddock", "run", "--wall", "native", "--image", lab.Busybox.Path(r.b)}, r.paddock()[2:]...)
	took := func(sandbox []string) float64 {
		result := r.command(sandbox, "true").Run()
		result.OK()
		return result.Took.Seconds() * 1000
	}
	took(paddock) // unpacks the image
	f := r.compare(rounds, sandboxes{baseline: docker, paddock: paddock}, took)
	return []row{{"Start on an image, against docker run", "%.1f ms", f, f.baseline / f.paddock, "%.1f times as quick", atLeast(8)}}
}
