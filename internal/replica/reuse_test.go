package replica

import (
	"path/filepath"
	"testing"
)

// restart is the start of another sandbox on the same copies.
func (w *world) restart() {
	w.t.Helper()
	var err error
	if w.server, err = NewServer(filepath.Dir(w.far)); err != nil {
		w.t.Fatal(err)
	}
	w.Replica = &Replica{Dir: w.Dir, Trees: w.Trees}
	if report, err := w.try(Send | Anew); err != nil || len(report.Notes) > 0 {
		w.t.Fatalf("the start said %q, %v", report.Notes, err)
	}
}

func TestCopiesServeAnotherSandbox(t *testing.T) {
	const size = 1 << 20
	w := repo(t)
	w.sh(w.near, "head -c 1048576 /dev/zero >large")
	w.sync()
	w.sh(w.near, "echo mine >a")
	w.sh(w.far, "echo theirs >a; touch .git/index.lock Cargo.lock")
	w.sync("changed on both sides")
	w.want(w.far, "cat a; ls .git/index.lock", "theirs .git/index.lock")

	w.restart()
	if w.traffic > size/10 {
		t.Errorf("the start took %d bytes", w.traffic)
	}
	w.want(w.far, "git add a; cat a; ls Cargo.lock", "mine Cargo.lock")
	w.want(w.near, "cat a a"+aside, "mine theirs")
}
