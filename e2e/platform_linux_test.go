package e2e

import (
	"net"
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

func TestShareBelowALinkOfTheSystem(t *testing.T) {
	lab.Core(t, lab.SharedSockets)
	lab.Need(t, "socat")
	t.Parallel()
	l := lab.New(t)
	socket, file := l.Path("~/x.sock"), l.WriteFile("~/note", "shared")
	var listener net.Listener
	l.AsUser(func() (err error) {
		listener, err = net.Listen("unix", socket)
		return err
	})
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			_, _ = conn.Write([]byte("reached\n"))
			conn.Close()
		}
	}()
	r := l.Paddock("run", "--share", socket+":/var/run/x.sock", "--share", file+":/lib/note", "--",
		"sh", "-c", "socat -u UNIX-CONNECT:/var/run/x.sock -; cat /lib/note")
	wantLines(t, r.OK(), "reached", "shared")
	if lab.WallHas(lab.HostPrograms) {
		wantOwnFailure(t, l, l.Paddock("run", "--share", file+":/var/run/paddock/paddock", "--", "touch", "ran"), "the sandbox's own")
	}
}
