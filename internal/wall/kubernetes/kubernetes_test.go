package kubernetes

import (
	"testing"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

func TestRootCannotNest(t *testing.T) {
	for _, c := range []struct {
		uid             int
		nested, refused bool
	}{{0, true, true}, {0, false, false}, {1000, true, false}} {
		if err := checkSpec(&spec.Spec{Image: "example.com/dev", Nested: c.nested}, c.uid); (err != nil) != c.refused {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
