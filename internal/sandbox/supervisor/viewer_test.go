package supervisor

import (
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestUnreadKeysDoNotHideThatAClientHasGone(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	client, file := os.NewFile(uintptr(fds[0]), "client"), os.NewFile(uintptr(fds[1]), "server")
	defer file.Close()
	socket, err := net.FileConn(file)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	v := &viewer{conn: newConn(socket.(*net.UnixConn))}
	if _, err := client.WriteString("keys"); err != nil || hungUp(v.socket) {
		t.Fatalf("a client that is there counts as gone, or %v", err)
	}
	client.Close()
	if v.enqueue(make(chan keystrokes), keystrokes("more")) {
		t.Error("the keys went into a full queue")
	}
}
