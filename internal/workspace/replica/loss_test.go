package replica

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestALostCopyRemovesNothing(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "echo a >a")
	w.sync()
	w.sh(w.sandbox, "mv $PWD $PWD.lost")
	for range 2 {
		w.reconnect()
		if _, err := w.try(Bring); err == nil || !strings.Contains(err.Error(), "copy is gone") {
			t.Errorf("the sync said %v", err)
		}
		w.want(w.host, "ls", "a")
	}

	w.sh(w.sandbox+".lost", "mv $PWD "+w.sandbox+"; rm a")
	w.reconnect()
	w.sync()
	w.want(w.host, "ls", "")
}

func TestNoLinkAboveATreeIsFollowed(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "mkdir -p lib/keys ../outside/keys; echo shared >lib/keys/f; echo secret >../outside/keys/f")
	w.Trees = append(w.Trees, Tree{Source: w.host + "/lib/keys", Writable: true})
	share := filepath.Dir(w.sandbox) + "/" + w.Trees[1].Copy()
	w.sync()
	w.want(share, "cat f", "shared")

	w.sh(w.sandbox, "rm -r lib; ln -s ../outside lib")
	_, _ = w.try(Both)
	w.sh(share, "echo >planted")
	if _, err := w.try(Both); err == nil {
		t.Error("the sync went on")
	}
	w.want(share, "grep -l secret * || :", "")
	w.want(w.host, "test -L lib; ls ../outside/keys", "f")
}

func TestAReadOnlyTreeThatIsGoneHoldsNoWorkBack(t *testing.T) {
	w := newWorld(t)
	w.Trees = append(w.Trees, Tree{Source: filepath.Dir(w.host) + "/docs"})
	if _, err := w.try(Send); err == nil {
		t.Error("a first copy was made without it")
	}
	w.sh(w.host, "mkdir ../docs; echo >../docs/f")
	w.sync()
	w.sh(w.host, "rm -r ../docs")
	w.sh(w.sandbox, "echo work >a")
	w.sync("docs was not copied")
	w.want(w.host, "cat a", "work")
}

func TestNoRefComesBackWithoutItsObjects(t *testing.T) {
	w := repo(t)
	w.sync()
	w.sh(w.sandbox, "git commit -qm two --allow-empty; git gc -q")
	packs, _ := filepath.Glob(w.sandbox + "/.git/objects/pack/*.pack")
	info, err := os.Stat(packs[0])
	if err != nil {
		t.Fatal(err)
	}
	resize := func(size int64) {
		w.sh(w.sandbox, "chmod u+w "+packs[0])
		if err := os.Truncate(packs[0], size); err != nil {
			t.Fatal(err)
		}
	}
	resize(maxFile + 1)
	if report := w.sync("has not come back"); report.Left != 1 {
		t.Errorf("%+v", report)
	}
	w.want(w.host, "git log --format=%s", "one")

	resize(info.Size())
	w.sync()
	w.want(w.host, "git fsck --no-dangling; git log --format=%s", "two one")
}

func TestTheHostsObjectsAreNotReplaced(t *testing.T) {
	w := repo(t)
	w.sync()
	w.sh(w.sandbox, "cd .git/objects/pack; for f in *.pack; do ln -sf nowhere $f; done")
	w.sync("pack is guarded")
	w.want(w.host, "git log --format=%s", "one")
}

func TestFileThatIsLeftOutIsReportedOnce(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "echo large.log >.gitignore; echo a >small; : >large; : >large.log")
	for _, name := range []string{"large", "large.log"} {
		if err := os.Truncate(w.host+"/"+name, maxFile+1); err != nil {
			t.Fatal(err)
		}
	}
	if report, err := w.try(Send); err != nil || len(report.Notes) != 1 || !strings.Contains(report.Notes[0], "large was not copied") {
		t.Errorf("the first sync said %q, %v", report.Notes, err)
	}
	w.sync()
	w.want(w.sandbox, "ls", "small")
}
