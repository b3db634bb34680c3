package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestSeedKeepsWhatIsThere(t *testing.T) {
	ab := seed{keyPath: []string{"a", "b"}, value: "1"}
	for _, c := range []struct {
		seed          seed
		before, after string
	}{
		{ab, ``, `{"a": {"b": 1}}` + "\n"},
		{ab, `{"a":{"b":null}}`, `{"a":{"b":null}}`},
		{ab, `{"a":"mine"}`, `{"a":"mine"}`},
		{ab, `{"a":{},"a":{"n":12345678901234567890.10}}`, `{"a":{},"a":{"b": 1,"n":12345678901234567890.10}}`},
		{ab, `{"\u0061":{/* } */}}`, `{"\u0061":{"b": 1/* } */}}`},
		{ab, "\ufeff// {\n{\n  // mine\n  \"u\": \"x://\\\"\"\n}", "\ufeff// {\n{\n  \"a\": {\"b\": 1},\n  // mine\n  \"u\": \"x://\\\"\"\n}"},
		{seed{keyPath: []string{"a"}, value: "true"}, `{"a":false}`, `{"a":false}`},
		{seed{keyPath: []string{"a"}, value: "true", mode: replaceFalse}, `{"a" : false }`, `{"a" : true }`},
		{seed{keyPath: []string{"a"}, value: `"k"`, mode: addToList}, `{"a":["j"]}`, `{"a":["k","j"]}`},
		{seed{keyPath: []string{"a"}, value: `"k"`, mode: addToList}, `{"a":["j","k"]}`, `{"a":["j","k"]}`},
	} {
		doc, err := parseDocument([]byte(c.before))
		if err != nil {
			t.Fatalf("%q: %v", c.before, err)
		}
		if doc.applySeed(c.seed); string(doc.text) != c.after {
			t.Errorf("%q became %q, want %q", c.before, doc.text, c.after)
		}
	}
}

func FuzzSeed(f *testing.F) {
	for _, text := range []string{`{}`, `{"a":{"b":[1]}}`, "{/**/\"a\"://\n{}}", `{"a":{"b":false}}`, `[]`, `/*`, "//"} {
		f.Add([]byte(text), "b", uint8(0))
	}
	f.Fuzz(func(t *testing.T, text []byte, name string, how uint8) {
		doc, err := parseDocument(text)
		if err != nil {
			return
		}
		s := seed{keyPath: []string{"a", strings.ToValidUTF8(name, "")}, value: "true", mode: seedMode(how % 3)}
		before := string(doc.text)
		doc.applySeed(s)
		after := string(doc.text)
		again, err := parseDocument(doc.text)
		if err != nil {
			t.Fatalf("%q became %q: %v", before, after, err)
		}
		if again.applySeed(s); string(again.text) != after {
			t.Errorf("%q changed again, to %q", after, again.text)
		}
		same := 0
		for same < min(len(before), len(after)) && before[same] == after[same] {
			same++
		}
		if s.mode != replaceFalse && !strings.HasSuffix(after[same:], before[same:]) {
			t.Errorf("%q lost something as %q", before, after)
		}
	})
}

func TestKeyAddedLaterInASubdirectory(t *testing.T) {
	w := newWorld(t)
	w.prepare("claude")
	w.Host.Environ = append(w.Host.Environ, "ANTHROPIC_API_KEY=real")
	w.Spec.Dir = w.path(`project/a "b".<url>`)
	w.prepare("claude")

	var got struct {
		HasCompletedOnboarding bool
		CustomAPIKeyResponses  struct{ Approved []string }
		Projects               map[string]struct{ HasTrustDialogAccepted bool }
	}
	w.must(json.Unmarshal([]byte(w.read("private/.claude.json")), &got))
	w.equal("approved keys", got.CustomAPIKeyResponses.Approved, []string{"0123456789abcdefghij"})
	if !got.HasCompletedOnboarding || !got.Projects[w.Spec.Dir].HasTrustDialogAccepted || !got.Projects[w.Spec.Workspace].HasTrustDialogAccepted {
		t.Errorf("got %+v", got)
	}

	before, err := os.Stat(w.path("private/.claude.json"))
	w.must(err)
	w.prepare("claude")
	if after, _ := os.Stat(w.path("private/.claude.json")); !os.SameFile(before, after) {
		t.Error("a file that lacked nothing was written again")
	}
}

func TestGeminiIsSetToWhatPays(t *testing.T) {
	w := newWorld(t, "GEMINI_API_KEY=k")
	w.write("private/.gemini/settings.json", `{"security":{"auth":{"selectedType":"oauth-personal"}}}`)
	w.prepare("gemini")
	w.holds(w.read("private/.gemini/settings.json"), "gemini-api-key", "usageStatisticsEnabled")
}

func TestHostileSettings(t *testing.T) {
	const file = "private/.gemini/settings.json"
	for name, c := range map[string]struct {
		make  func(w *world)
		aside bool
	}{
		"cut short": {func(w *world) { w.write(file, `{"a":`) }, true},
		"too deep":  {func(w *world) { w.write(file, strings.Repeat(`{"a":`, 1e5)+"1"+strings.Repeat("}", 1e5)) }, true},
		"fifo":      {func(w *world) { w.must(syscall.Mkfifo(w.path(file), 0o600)) }, true},
		"directory": {func(w *world) { w.write(file+"/x", "") }, true},
		"huge":      {func(w *world) { w.write(file, "{}"); w.must(os.Truncate(w.path(file), 1<<32)) }, false},
		"link out":  {func(w *world) { w.link(file, "home/settings.json") }, false},
		"link in":   {func(w *world) { w.must(os.Symlink("../settings.json", w.path(file))) }, false},
		"linked parent": {func(w *world) {
			w.must(os.Remove(w.path("private/.gemini")))
			w.link("private/.gemini", "home")
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write("home/settings.json", "{}")
			w.write("private/settings.json", "{}")
			w.must(os.Mkdir(w.path("private/.gemini"), 0o700))
			c.make(w)
			before, err := os.Lstat(w.path(file))
			w.must(err)

			w.holds(strings.Join(w.prepare("gemini").Notices, "\n"), "~/.gemini/settings.json")
			kept := []string{w.path(file)}
			if c.aside {
				w.holds(w.read(file), "usageStatisticsEnabled")
				kept, _ = filepath.Glob(w.path(file) + ".damaged-*")
			}
			if after, err := os.Lstat(strings.Join(kept, "")); err != nil || !os.SameFile(before, after) || before.Size() != after.Size() {
				t.Errorf("the file was not kept at %q: %v", kept, err)
			}
			w.equal("what the links lead to", []string{w.read("home/settings.json"), w.read("private/settings.json")}, []string{"{}", "{}"})
		})
	}
}
