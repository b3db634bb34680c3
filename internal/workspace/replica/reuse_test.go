package replica

import (
	"crypto/sha256"
	"io"
	"path/filepath"
	"strings"
	"testing"
)

// restart is the start of another sandbox on the same copies.
func (w *world) restart() {
	w.t.Helper()
	w.reconnect()
	if report, err := w.try(Send | Reset); err != nil || len(report.Notes) > 0 {
		w.t.Fatalf("the start said %q, %v", report.Notes, err)
	}
}

func TestCopiesServeAnotherSandbox(t *testing.T) {
	const size = 1 << 20
	w := repo(t)
	w.sh(w.host, "head -c 1048576 /dev/zero >large")
	w.sync()
	w.sh(w.host, "echo mine >a")
	w.sh(w.sandbox, "echo theirs >a; touch .git/index.lock Cargo.lock")
	w.sync("both you and the sandbox changed")
	w.want(w.sandbox, "cat a; ls .git/index.lock", "mine .git/index.lock")

	w.restart()
	if w.traffic > size/10 {
		t.Errorf("the start took %d bytes", w.traffic)
	}
	w.want(w.sandbox, "git add a; cat a; ls Cargo.lock", "mine Cargo.lock")
	w.want(w.host, "cat a a"+aside, "mine theirs")
}

// After a crash, a machine's disk can be older than what has come back.
func TestAStartTakesNothingFromOldCopies(t *testing.T) {
	w := repo(t)
	w.Trees = append(w.Trees, Tree{Source: filepath.Dir(w.host) + "/docs"})
	docs := filepath.Dir(w.sandbox) + "/" + w.Trees[1].Copy()
	w.sh(w.host, "mkdir ../docs; echo kept >../docs/f")
	w.restart()
	w.sh(w.sandbox, ": >a; rm b; echo stale | tee c "+docs+"/g")
	w.restart()
	w.sync()
	for _, dir := range []string{w.host, w.sandbox} {
		w.want(dir, "git status --short; cat * "+docs+"/*", "a b kept")
	}
}

func TestAStartReadsOnlyFilesWithANewStamp(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "echo a >a; echo b >b; touch -d 2001-01-01 a b")
	w.restart()
	if _, err := w.try(Bring | SaveListings); err != nil {
		t.Fatal(err)
	}
	w.sh(w.sandbox, "echo B >b; touch -r a b")
	w.reconnect()
	tree, err := w.server.openTree(w.Trees[0].name(), scope{}, false)
	if err != nil || tree.seen["a"].stamp == (stamp{}) {
		t.Errorf("the listing was not remembered: %v", err)
	}
	w.restart()
	w.want(w.sandbox, "cat a b", "a b")
}

func TestABaseThatIsCutShortLosesNothing(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "echo a >a; echo b >b")
	w.sync()
	w.sh(w.host, "echo mine >a")
	w.sync()
	w.sh(w.dir, "truncate -s 9 *")
	w.sh(w.sandbox, "echo theirs >a; rm b")
	w.reconnect()
	w.sync("the sandbox changed a:")
	w.want(w.host, "cat a a"+aside+" b", "mine theirs b")
}

// The answers are as a pod of the first release gives them, with no times.
func TestWorkIsFetchedFromAPodOfTheFirstRelease(t *testing.T) {
	w := newWorld(t)
	sum := sha256.Sum256([]byte("work"))
	said := "\x01" + "\x00\x01" + "\x03\x01d" + "\x01\xa4\x03" + string(sum[:]) + "\x03d/f" + "\x00" + "\x04work\x00\x00"
	if _, err := w.hostEnd().Sync(t.Context(), script{strings.NewReader(said), io.Discard}, Both); err == nil {
		t.Error("it was asked for more than its work")
	}
	var asked strings.Builder
	if _, err := w.hostEnd().Sync(t.Context(), script{strings.NewReader(said), &asked}, Bring); err != nil {
		t.Fatal(err)
	}
	w.want(w.host, "cat d/f", "work")
	if want := "\x02\x10" + w.Trees[0].name() + "\x00\x01\n\x01\x00\x00" + "\x01\x03d/f"; !strings.HasSuffix(asked.String(), want) {
		t.Errorf("it was asked %q, want %q at the end", asked.String(), want)
	}
}

// A power cut leaves files that have their names and no content.
func TestAStartRepairsAnObjectThatACrashEmptied(t *testing.T) {
	w := repo(t)
	w.sync()
	w.sh(w.sandbox, "echo new >c; git add c; git commit -qm inside")
	w.sync()
	w.sh(w.sandbox, "f=.git/objects/$(git rev-parse HEAD | sed 's|..|&/|'); rm -f $f; : >$f")
	w.restart()
	w.want(w.sandbox, "git log -1 --format=%s", "inside")
}
