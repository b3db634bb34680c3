package bench

import (
	"fmt"
	"time"
)

func kubernetesWall(r *rig) []row {
	const starts, downloads, sandboxCount = 9, 3, 5
	r.UseCluster()
	r.Setenv("PADDOCK_WALL", "kubernetes")
	r.Setenv("PADDOCK_IMAGE", "lab/debian")
	kubectl := []string{"sh", "-ec", `kubectl run p$$ --image lab/debian --image-pull-policy IfNotPresent --command -- sleep 60
		kubectl wait --for condition=Ready pod/p$$; kubectl exec p$$ -- "$@"`, "sh"}
	start := r.compare(starts, sandboxes{baseline: kubectl, paddock: r.paddock()}, func(sandbox []string) float64 {
		began := time.Now()
		cmd := r.command(sandbox, "echo", "first command").Start()
		cmd.WaitFor("first command")
		took := time.Since(began)
		cmd.Wait().OK()
		r.Run("kubectl", "delete", "pods", "--all", "--force", "--grace-period=0").OK()
		// The node's clearing up would slow whichever comes next.
		time.Sleep(3 * time.Second)
		return took.Seconds() * 1000
	})
	download := r.compare(downloads, sandboxes{paddock: r.paddock()}, func(sandbox []string) float64 {
		return r.figure(sandbox, "./download", "https://"+openHost) / 1e6
	})
	for i := range sandboxCount {
		r.up(fmt.Sprint("box", i))
	}
	each := r.sum("smaps_rollup", `Pss:\s*(\d+) kB`) / 1024 / sandboxCount
	return []row{
		{"First command in a pod, against kubectl run and exec", "%.0f ms", start, start.paddock / start.baseline, "%.2f times its time", atMost(1.5)},
		{"TLS download in a pod", "%.0f MB/s", download, download.paddock, "%.0f MB/s", target{}},
		{"This machine's memory for each pod", "%.1f MiB", figures{paddock: each}, each, "%.1f MiB", target{}},
	}
}
