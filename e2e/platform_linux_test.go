package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestFixForTheFirstWallComesBeforeAFallbacksHint(t *testing.T) {
	lab.OnlyOn(t, "docker")
	t.Parallel()
	l := lab.New(t)
	l.Unsetenv("PADDOCK_WALL")
	l.Unsetenv("PADDOCK_IMAGE")
	l.Refuse(lab.NoUserNamespaces()...)
	r := l.Paddock("run", "--", "true")
	before, _, found := strings.Cut(r.Stderr, "paddock image build")
	if r.Status != 125 || !found || !strings.Contains(before, "for the native wall: run paddock outside it") {
		t.Error(r)
	}
}
