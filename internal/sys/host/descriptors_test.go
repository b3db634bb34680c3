package host

import (
	"os"
	"slices"
	"testing"
)

func TestDescriptorsListsAPipe(t *testing.T) {
	// A pipe also starts Go's poller, whose descriptor macOS cannot stat by name.
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	fds, err := Descriptors()
	if err != nil || !slices.Contains(fds, int(r.Fd())) || !slices.Contains(fds, int(w.Fd())) {
		t.Errorf("got %v, %v; want %d and %d among them", fds, err, r.Fd(), w.Fd())
	}
}
