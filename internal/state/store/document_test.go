package store

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
)

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func contentOf(path string) string {
	content, _ := os.ReadFile(path)
	return strings.Join(strings.Fields(string(content)), "")
}

func TestDocumentsAreMigratedAndKeepUnknownFields(t *testing.T) {
	type doc struct {
		Third string `json:"third,omitempty"`
	}
	rename := func(from, to string) func(fields) error {
		return func(all fields) error {
			if all[to] = all[from]; all[to] == nil {
				return errors.New("no " + from)
			}
			delete(all, from)
			return nil
		}
	}
	f := format[doc]{migrations: []func(fields) error{rename("first", "second"), rename("second", "third")}}
	path := filepath.Join(t.TempDir(), "doc.json")
	for version, field := range []string{"first", "second", "third"} {
		old := fmt.Sprintf(`{"version":%d,%q:"kept","later":{"a":[1]}}`, version+1, field)
		if got, err := f.read(write(t, path, old)); err != nil || got.Third != "kept" || contentOf(path) != old {
			t.Errorf("%s reads as %v, %v, and is then %s", old, got, err, contentOf(path))
		}
		err := f.update(path, func(d *doc, _ bool) error { d.Third += "!"; return nil })
		if want := `{"later":{"a":[1]},"third":"kept!","version":3}`; err != nil || contentOf(path) != want {
			t.Errorf("%s is updated to %s, %v", old, contentOf(path), err)
		}
	}
	if err := f.update(path, func(d *doc, _ bool) error { d.Third = ""; return nil }); err != nil || strings.Contains(contentOf(path), "third") {
		t.Errorf("an emptied field leaves %s, %v", contentOf(path), err)
	}
	for _, unusable := range []string{`{"version":1}`, `{"version":4}`, `null`, ``} {
		if err := f.update(write(t, path, unusable), func(*doc, bool) error { return nil }); err == nil || contentOf(path) != unusable {
			t.Errorf("%s is updated to %s, %v", unusable, contentOf(path), err)
		}
	}
	if err := f.remove(write(t, path, `{"version":4}`)); !errors.Is(err, ErrNewer) || contentOf(path) == "" {
		t.Errorf("removing a newer document: %v", err)
	}
}

func TestANewerOrDamagedLayoutIsRefusedAndLeftAlone(t *testing.T) {
	s := Store{State: t.TempDir()}
	mark := filepath.Join(s.State, "store.json")
	if marked, err := s.checkLayout(); marked || err != nil || contentOf(mark) != "" {
		t.Fatalf("a dry run in a new store: %v, %v, %s", marked, err, contentOf(mark))
	}
	for range 2 {
		if err := s.markLayout(); err != nil || contentOf(mark) != `{"version":1}` {
			t.Fatalf("a current store: %v, %s", err, contentOf(mark))
		}
	}
	for content, newer := range map[string]bool{`{"version":2}`: true, `{`: false, `{}`: false} {
		write(t, mark, content)
		_, dryRunErr := s.checkLayout()
		for _, err := range []error{dryRunErr, s.markLayout()} {
			if err == nil || errors.Is(err, ErrNewer) != newer || contentOf(mark) != content {
				t.Errorf("%s gives %v, and leaves %s", content, err, contentOf(mark))
			}
		}
	}
}

func TestADamagedRecordHidesNoOther(t *testing.T) {
	s := Store{State: t.TempDir()}
	for name, content := range map[string]string{"a": "", "b": "{", "c": `{"version":9}`, "d": `{"version":1}`, "e": ""} {
		box, err := s.Sandbox(ID{"n", name}, "/work", false)
		if err != nil {
			t.Fatal(err)
		} else if content != "" {
			write(t, box.path(), content)
		}
	}
	if boxes, errs := s.Sandboxes(); len(boxes) != 2 || len(errs) != 3 || len(s.SandboxIDs()) != 5 {
		t.Errorf("got %v and %v of %v", boxes, errs, s.SandboxIDs())
	}
}

func TestClearingKeysLeavesNoCopy(t *testing.T) {
	s := Store{State: t.TempDir()}
	if err := s.UpdateKeys(func(map[string]string) error { return nil }); err != nil {
		t.Fatal(err)
	}
	write(t, s.keysPath(), `{"keys":{"A":"val`)
	write(t, tempPath(s.keysPath()), `{"keys":{"A":"value`)
	err := errors.Join(s.ClearKeys(), s.ClearKeys())
	if left, _ := os.ReadDir(filepath.Dir(s.keysPath())); err != nil || len(left) > 0 {
		t.Errorf("%v, and %v is left", err, left)
	}
}

// The writer counts up in a record of 256 KiB, and prints each number once it is saved.
func TestSIGKILLLeavesTheOldRecordOrTheNew(t *testing.T) {
	const variable = "PADDOCK_TEST_WRITER"
	id, padding := ID{"n", "a"}, strings.Repeat("x", 256<<10)
	save := func(box *Sandbox, n int) error {
		return box.Update(func(r *Record) error {
			r.Rules = []modfile.Entry{{Args: []string{strconv.Itoa(n), padding}}}
			return nil
		})
	}
	if state := os.Getenv(variable); state != "" {
		box, err := Store{State: state}.Find(id)
		for n := 1; err == nil && n < 1000; n++ {
			if err = save(&box, n); err == nil {
				_, err = fmt.Println(n)
			}
		}
		t.Fatal(err)
	}
	s := Store{State: t.TempDir()}
	box, err := s.Sandbox(id, "/work", true)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(4, 4))
	for round := range 15 {
		writer := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env = append(os.Environ(), variable+"="+s.State)
		out, _ := writer.StdoutPipe()
		if err := writer.Start(); err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(out)
		lines.Scan()
		// A kill at any moment leaves what a reader sees at that moment, so look at many on the way.
		whole := true
		for end := time.Now().Add(time.Duration(random.IntN(40)) * time.Millisecond); time.Now().Before(end); {
			content, _ := os.ReadFile(box.path())
			whole = whole && len(content) > len(padding) && string(content[len(content)-2:]) == "}\n"
		}
		_ = writer.Process.Kill()
		last := lines.Text()
		for lines.Scan() {
			last = lines.Text()
		}
		_ = writer.Wait()
		after, err := s.Find(id)
		if err != nil || !whole {
			t.Fatalf("round %d: %v; always whole: %v", round, err, whole)
		}
		var printed int
		if got := after.Record.Rules[0].Args[0]; json.Unmarshal([]byte(last), &printed) != nil || got != last && got != strconv.Itoa(printed+1) {
			t.Fatalf("round %d: %s was saved last, and the record has %s", round, last, got)
		}
	}
	if err := save(&box, 0); err != nil {
		t.Errorf("after the kills: %v", err)
	}
}
