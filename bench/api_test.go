package bench

import (
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func apiExec(r *rig) []row {
	measure := func(name string, t target) row {
		var f figures
		if _, err := fmt.Sscan(r.Run("execs").OK(), &f.baseline, &f.paddock); err != nil {
			r.b.Fatal(err)
		}
		return row{name, "%.2f ms", f, f.paddock - f.baseline, "%.2f ms added", t}
	}
	small := measure("Exec by the Go API, against os/exec", atMost(2))
	lab.Need(r.b, "go")
	r.Sh(`cp -RL --no-preserve=mode "$(go env GOROOT)/src" src && git -c core.compression=0 add -A`).OK()
	return []row{small, measure("The same in a large repository", target{})}
}
