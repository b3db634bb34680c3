package supervisor

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// received returns a failure as the client gets it.
func received(t *testing.T, f *wireError) error {
	t.Helper()
	var wire bytes.Buffer
	var m message
	if err := errors.Join(gob.NewEncoder(&wire).Encode(message{Failure: f}), gob.NewDecoder(&wire).Decode(&m)); err != nil {
		t.Fatal(err)
	}
	return m.Failure.err()
}

func TestAnErrorKeepsAllThatItWrapsAcrossTheSocket(t *testing.T) {
	known := errorsByName()
	for _, first := range known {
		for _, second := range known {
			sent := msg.WithHint(fmt.Errorf("%w, and %w", first, second), "try again")
			got := received(t, toWireError(sent))
			if got.Error() != sent.Error() || msg.Hint(got) != "try again" {
				t.Errorf("%q arrived as %q, with the hint %q", sent, got, msg.Hint(got))
			}
			for name, target := range known {
				if want := errors.Is(sent, target); errors.Is(got, target) != want {
					t.Errorf("%q: matching %s should give %v", sent, name, want)
				}
			}
		}
	}
}

func TestAnUnknownErrorNameIsIgnored(t *testing.T) {
	got := received(t, &wireError{Text: "from a later build", Names: []string{"unheard_of", "differs"}})
	if !errors.Is(got, ErrDiffers) || errors.Is(got, ErrNotRunning) {
		t.Errorf("got %#v", got)
	}
}
