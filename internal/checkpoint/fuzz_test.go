package checkpoint

import (
	"slices"
	"strings"
	"testing"
)

func FuzzDecode(f *testing.F) {
	f.Add((&entry{path: "a", kind: Regular, mode: 0o644, size: 3, stamp: stamp{1, 2, 3}}).append(nil, true), true)
	f.Add((&entry{path: "b", kind: Symlink, text: "a"}).append(nil, false), false)
	f.Fuzz(func(t *testing.T, data []byte, stamped bool) {
		entries, _ := decode(nil, data, stamped)
		var again []byte
		for _, e := range entries {
			again = e.append(again, stamped)
		}
		if got, err := decode(nil, again, stamped); err != nil || !slices.Equal(got, entries) {
			t.Errorf("%v became %v: %v", entries, got, err)
		}
	})
}

func FuzzIgnores(f *testing.F) {
	f.Add("*.o\n!a/**/[[:digit:]b-]\\", "a/b/c.o", false)
	f.Add(strings.Repeat("*a", 200)+"?b*", strings.Repeat("a", 250), true)
	f.Fuzz(func(t *testing.T, source, path string, isDir bool) {
		var none *ignores
		none.with("", source).match(path, isDir)
		if ig := none.with("", source+"\n!*"); ig.total < maxRules && ig.match(path, isDir) {
			t.Error("the last rule did not win")
		}
	})
}

func FuzzPackedRefs(f *testing.F) {
	hash := strings.Repeat("a", 40)
	f.Add("# pack-refs with: peeled\n"+hash+" refs/heads/a\n"+hash+" refs/tags/v\n^"+hash+"\n", "refs/tags/v")
	f.Add(hash+" refs/../../x\n", "")
	f.Fuzz(func(t *testing.T, data, drop string) {
		refs, ok := parsePacked(data)
		if !ok {
			return
		}
		delete(refs, drop)
		rest, ok := parsePacked(withoutPacked(data, func(name string) bool { return name == drop }))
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
