package checkpoint

import (
	"slices"
	"testing"
)

func FuzzDecode(f *testing.F) {
	f.Add((&entry{path: "a", kind: Regular, mode: 0o644, size: 3, stamp: stamp{1, 2, 3}}).appendTo(nil, true), true)
	f.Add((&entry{path: "b", kind: Symlink, text: "a"}).appendTo(nil, false), false)
	f.Fuzz(func(t *testing.T, data []byte, stamped bool) {
		entries, _ := decodeEntries(nil, data, entryFormat(stamped))
		var again []byte
		for _, e := range entries {
			again = e.appendTo(again, entryFormat(stamped))
		}
		if got, err := decodeEntries(nil, again, entryFormat(stamped)); err != nil || !slices.Equal(got, entries) {
			t.Errorf("%v became %v: %v", entries, got, err)
		}
	})
}
