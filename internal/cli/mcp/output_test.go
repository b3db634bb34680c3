package mcp

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestOutputKeepsItsStartAndItsEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, pageSize, pageSize + 1, 5 * pageSize, maxKept + pageSize} {
		all := strings.Repeat("€", size/3) + strings.Repeat("!", size%3)
		var o commandOutput
		for rest := all; rest != ""; {
			n, _ := o.Write([]byte(rest[:min(len(rest), 1+random.IntN(100_000))]))
			rest = rest[n:]
		}
		var spilled string
		shown := o.render(func(kept []byte) (string, error) { spilled = string(kept); return "/tmp/f", nil })
		head, rest, cut := strings.Cut(shown, "\n")
		note, tail, _ := strings.Cut(rest, "\n")
		if cut != (size > pageSize) || !strings.HasPrefix(all, head) || !strings.HasSuffix(all, tail) || len(head)+len(tail) < min(size, pageSize-3) || len(shown) > pageSize+200 {
			t.Errorf("%d bytes: shown as %d and %d, around %q", size, len(head), len(tail), note)
		}
		if cut && (spilled != all[:min(size, maxKept)] || strings.Contains(note, "16 MiB") != (size > maxKept)) {
			t.Errorf("%d bytes: %d are in the file, and it says %q", size, len(spilled), note)
		}
		if shown := o.render(func([]byte) (string, error) { return "", errors.New("no room") }); cut != strings.Contains(shown, "no room") {
			t.Errorf("%d bytes: a failure to keep them is not told", size)
		}
	}
}
