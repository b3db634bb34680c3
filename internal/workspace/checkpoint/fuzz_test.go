package checkpoint

import (
	"slices"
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
