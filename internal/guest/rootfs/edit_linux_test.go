package rootfs

import (
	"strings"
	"testing"
)

func FuzzEdits(f *testing.F) {
	f.Add("")
	f.Add("root:x:0:0::/root:/bin/sh\nann:x:7:7::/:/bin/false\nanne:x:8:8::/:")
	f.Fuzz(func(t *testing.T, text string) {
		const entry = "ann:x:1000:1000::/home/ann:/bin/sh\n"
		led := prependEntry(entry)(text)
		if !strings.HasPrefix(led, entry) || strings.Contains(led, "\nann:") || prependEntry(entry)(led) != led {
			t.Errorf("leading gave %q", led)
		}
		for line := range strings.Lines(text) {
			if !strings.HasPrefix(line, "ann:") && !strings.Contains(led, "\n"+line) {
				t.Errorf("%q is gone from %q", line, led)
			}
		}
		added := appendOnce(entry)(text)
		if !strings.HasPrefix(added, text) || added != text && !strings.HasSuffix("\n"+added, "\n"+entry) || appendOnce(entry)(added) != added {
			t.Errorf("appending gave %q", added)
		}
	})
}
