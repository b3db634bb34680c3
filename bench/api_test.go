package bench

import "fmt"

func apiExec(r *rig) []row {
	var f figures
	if _, err := fmt.Sscan(r.Run("execs").OK(), &f.baseline, &f.paddock); err != nil {
		r.b.Fatal(err)
	}
	return []row{{"Exec by the Go API, against os/exec", "%.2f ms", f, f.paddock - f.baseline, "%.2f ms added", atMost(2)}}
}
