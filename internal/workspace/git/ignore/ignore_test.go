package ignore

import (
	"strings"
	"testing"
)

func FuzzIgnores(f *testing.F) {
	f.Add("*.o\n!a/**/[[:digit:]b-]\\", "a/b/c.o", false)
	f.Add(strings.Repeat("*a", 200)+"?b*", strings.Repeat("a", 250), true)
	f.Fuzz(func(t *testing.T, source, path string, isDir bool) {
		var none *Rules
		none.With("", source).Match(path, isDir)
		if ig := none.With("", source+"\n!*"); ig.total < maxRules && ig.Match(path, isDir) {
			t.Error("the last rule did not win")
		}
	})
}
