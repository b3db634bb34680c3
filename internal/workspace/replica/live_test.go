package replica

import (
	"context"
	"net"
	"os"
	"testing"
	"time"
)

func TestFollowReportsChanges(t *testing.T) {
	for _, polls := range []bool{false, true} {
		w := newWorld(t)
		if polls {
			for _, l := range []*changeWatcher{w.server.watcher, w.hostEnd().watcher} {
				l.mu.Lock()
				l.stopWatching()
				l.mu.Unlock()
			}
		}
		w.sync()
		for from, to := range map[string]string{w.host: w.sandbox, w.sandbox: w.host} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			w.sh(from, "mkdir -p new/deep; echo "+from+" >new/deep/f")
			w.hostEnd().Follow(ctx, w.dial(), func() {
				if _, err := w.try(Both | Background); err != nil || contents(to)["/new/deep/f"] == from+"\n" {
					cancel()
				}
			})
			cancel()
			w.want(to, "cat new/deep/f", from)
		}
	}
}

func TestTimesAndModesTravel(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "mkdir -m 700 private; echo >private/f; touch -d 2001-01-01 private/f")
	w.sync()
	w.want(w.sandbox, "ls -ld private | cut -c1-10; date -r private/f +%Y; chmod 750 private; touch -d 2002-01-01 private/f", "drwx------ 2001")
	w.sync()
	w.want(w.host, "ls -ld private | cut -c1-10; date -r private/f +%Y; touch private/f", "drwxr-x--- 2002")
	// A new time is no rival to new content.
	w.sh(w.sandbox, "echo edited >private/f")
	w.sync()
	w.want(w.host, "cat private/*", "edited")
}

func TestAnIndexThatArrivesDescribesTheCopy(t *testing.T) {
	w := repo(t)
	w.sh(w.host, "touch -d 2001-01-01 a b .gitignore; git status; echo B >b; touch -d 2002-01-01 b")
	w.sync()
	// This compares stamps alone, and reads no file.
	w.want(w.sandbox, "git diff-files --name-only", "b")
}

func TestEveryNameOfALinkedFileComesBack(t *testing.T) {
	w := newWorld(t)
	w.sync()
	w.sh(w.sandbox, "mkdir d; echo one >a; ln a d/b")
	w.sync()
	w.sh(w.sandbox, "echo two >a")
	w.sync()
	w.want(w.host, "cat a d/b", "two two")
}

func TestAFileThatIsOpenComesBackWhenAsked(t *testing.T) {
	w := newWorld(t)
	w.sync()
	f, err := os.Create(w.sandbox + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for _, mode := range []Mode{Both | Background, Both} {
		if _, err := f.WriteString("line\n"); err != nil {
			t.Fatal(err)
		}
		if _, err := w.try(mode); err != nil {
			t.Fatal(err)
		}
	}
	w.want(w.host, "cat log", "line line")
}

func TestTheLastSyncFindsChangesWithNoEvent(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "echo old >a")
	w.sync()
	w.sync()
	w.sh(w.sandbox, "ln a ../b; echo new >../b")
	if _, err := w.try(Bring); err != nil {
		t.Fatal(err)
	}
	w.want(w.host, "cat a", "new")
}

// A racer runs a function just before the host first stores something.
type racer struct {
	net.Conn
	before func()
}

func (r *racer) Write(b []byte) (int, error) {
	if b[0] == opStore && r.before != nil {
		r.before()
		r.before = nil
	}
	return r.Conn.Write(b)
}

func TestBothSidesRemoveADirectoryAtOnce(t *testing.T) {
	w := newWorld(t)
	w.sh(w.host, "mkdir d e; touch d/x e/x")
	w.sync()
	w.sh(w.host, "rm -r d")
	if _, err := w.hostEnd().Sync(t.Context(), &racer{w.dial(), func() { w.sh(w.sandbox, "rm d/x") }}, Both); err != nil {
		t.Fatal(err)
	}
	w.sh(w.sandbox, "rm -r e; touch work")
	w.sync()
	w.want(w.host, "ls", "work")
}
