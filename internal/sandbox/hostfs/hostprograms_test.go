package hostfs

import (
	"strings"
	"testing"
)

func FuzzSearchedInterpreter(f *testing.F) {
	for line, want := range map[string]string{
		"/usr/bin/env node\nmore": "node", " /usr/bin/env -S A=1 node --no-warnings": "node",
		"/usr/bin/env bash": "", "/usr/bin/node": "", "/usr/bin/env ../x": "", "/usr/bin/env\nnode": "", "": "",
	} {
		if got := searchedInterpreter([]byte(line)); got != want {
			f.Errorf("%q: got %q, want %q", line, got, want)
		}
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if name := searchedInterpreter([]byte(line)); strings.ContainsAny(name, "/ \n") || !strings.Contains(line, name) {
			t.Errorf("%q is no program's name", name)
		}
	})
}
