package journal

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func target(t *testing.T, root *safefs.Dir, name string) Target {
	present, err := root.Stat(name)
	check(t, err)
	return Target{Location: safefs.Location{Dir: root, Name: name}, Path: name, Present: safefs.Expected{Info: present}}
}

func text(data string) *safefs.Content {
	return &safefs.Content{Info: safefs.Info{Mode: 0o100644, Size: int64(len(data)), Mtime: int64(len(data))}, Data: []byte(data)}
}

func setUp(t *testing.T) (dir string, root *safefs.Dir, w *Writer) {
	dir = t.TempDir()
	check(t, os.WriteFile(dir+"/a", []byte("mine"), 0o644))
	root, err := safefs.OpenDir(dir)
	check(t, err)
	t.Cleanup(root.Close)
	w, err = NewWriter(t.TempDir() + "/1")
	check(t, err)
	t.Cleanup(w.Close)
	return dir, root, w
}

func TestOnlyTheUsersVersionIsKept(t *testing.T) {
	_, root, w := setUp(t)
	for _, data := range []string{"1", "22", "333"} {
		check(t, w.Put(target(t, root, "a"), text(data)))
	}
	kept, _ := filepath.Glob(w.Segment() + "/kept/*")
	changes, err := Read([]string{w.Segment()})
	if err != nil || len(kept) != 1 || len(changes) != 1 || changes[0].Old.Size != 4 || changes[0].New.Size != 3 {
		t.Errorf("kept %v, and read %+v, %v", kept, changes, err)
	}
}

func TestAFileThatChangedMeanwhileStays(t *testing.T) {
	dir, root, w := setUp(t)
	seen := target(t, root, "a")
	check(t, os.WriteFile(dir+"/a", []byte("saved again"), 0o644))
	for _, err := range []error{w.Put(seen, text("new")), w.Remove(seen)} {
		if !errors.Is(err, safefs.ErrChanged) {
			t.Errorf("got %v", err)
		}
	}
	data, _ := os.ReadFile(dir + "/a")
	if changes, err := Read([]string{w.Segment()}); err != nil || len(changes) > 0 || string(data) != "saved again" {
		t.Errorf("a has %q, and the journal %+v, %v", data, changes, err)
	}
}

// A kill can come after the record and before the step, and in the middle of a record.
func TestAStepThatWasNeverDoneIsNoChange(t *testing.T) {
	_, root, w := setUp(t)
	at, staged := target(t, root, "a"), text("new")
	check(t, w.kept.Write("staged", staged))
	old := versionOf(at.Present.Info)
	old.Kept = w.keptPath("staged")
	check(t, w.logAndRun(record{Path: "a", Old: old, New: versionOf(staged.Info)}, func() error { return nil }))
	_, err := w.log.WriteString("\n{\"path\":\"b\",\"ne")
	check(t, err)
	check(t, w.Put(target(t, root, "c"), text("later")))
	if changes, err := Read([]string{w.Segment()}); err != nil || len(changes) != 1 || changes[0].Path != "c" {
		t.Errorf("got %+v, %v", changes, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"path":"\"a\\xff\"","old":{"mode":33188,"size":1,"kept":"1/kept/x"},"new":{"mode":41471,"link":"b"}}`))
	f.Add([]byte(`{"path":"../a","old":{"kept":"/etc/passwd"}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		r, ok := parseRecord(line)
		if !ok {
			return
		} else if !filepath.IsLocal(string(r.Path)) || r.Old.Kept != "" && !filepath.IsLocal(r.Old.Kept) {
			t.Fatalf("%+v leads out", r)
		}
		stored, err := json.Marshal(r)
		if again, ok := parseRecord(stored); err != nil || !ok || again != r {
			t.Errorf("%+v reads back as %+v", r, again)
		}
	})
}

// The sandbox makes a directory and removes it, and then one is removed again.
func TestDirectoryRecordThatACrashCutOff(t *testing.T) {
	const made, removed = `{"path":"d","new":{"mode":16877}}`, `{"path":"d","old":{"mode":16877}}`
	for _, c := range []struct {
		story, mark string
		changes     int
	}{{"the first removal never happened", "", 0}, {"the user made it anew", doneMark, 1}} {
		segment := t.TempDir()
		log := made + doneMark + "\n" + removed + c.mark + "\n" + removed + doneMark
		check(t, os.WriteFile(filepath.Join(segment, logFile), []byte(log), 0o600))
		changes, err := Read([]string{segment})
		if err != nil || len(changes) != c.changes {
			t.Errorf("if %s: got %v, %v", c.story, changes, err)
		}
	}
}

// A file lands, a crash cuts off its second landing, and the next writer replaces the first version.
func TestFileRecordThatACrashCutOff(t *testing.T) {
	const first, other = `{"mode":33188,"size":1}`, `{"mode":33188,"size":2}`
	const again = `{"path":"f","again":true,"old":` + first + `,"new":` + other + `}`
	segment := t.TempDir()
	log := `{"path":"f","new":` + first + `}` + doneMark + "\n" + again + "\n" + `{"path":"f","old":` + first + `,"new":` + other + `}` + doneMark
	check(t, os.WriteFile(filepath.Join(segment, logFile), []byte(log), 0o600))
	changes, err := Read([]string{segment})
	if err != nil || len(changes) != 1 || changes[0].Old.Info().Exists() {
		t.Errorf("got %v, %v; want one new file", changes, err)
	}
}
