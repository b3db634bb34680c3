package gitref

import (
	"strings"
	"testing"
)

func FuzzPackedRefs(f *testing.F) {
	hash := strings.Repeat("a", 40)
	f.Add("# pack-refs with: peeled\n"+hash+" refs/heads/a\n"+hash+" refs/tags/v\n^"+hash+"\n", "refs/tags/v")
	f.Add(hash+" refs/../../x\n", "")
	f.Fuzz(func(t *testing.T, data, drop string) {
		refs, ok := ParsePacked(data)
		if !ok {
			return
		}
		delete(refs, drop)
		rest, ok := ParsePacked(WithoutPacked(data, func(name string) bool { return name == drop }))
		if !ok || len(rest) != len(refs) {
			t.Errorf("%v became %v", refs, rest)
		}
		for name := range refs {
			if strings.Contains(name+"/", "/../") {
				t.Errorf("%q leads out", name)
			}
		}
	})
}
