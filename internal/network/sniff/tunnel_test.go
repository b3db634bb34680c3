package sniff

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

// A monologue is a client that says its part and hears nothing.
type monologue struct {
	net.Conn
	io.Reader
}

func (m monologue) Read(p []byte) (int, error)    { return m.Reader.Read(p) }
func (monologue) Write(p []byte) (int, error)     { return len(p), nil }
func (monologue) SetReadDeadline(time.Time) error { return nil }

func tunnel(r io.Reader) (outcome string) {
	s := New(monologue{Reader: r})
	target, err := s.Tunnel()
	if err != nil {
		return "error"
	}
	rest, _ := io.ReadAll(s)
	return target + "|" + string(rest)
}

func tunnelCases() map[string]string {
	const hello = "\x05\x02\x02\x00"
	return map[string]string{
		"CONNECT a.example:22 HTTP/1.1\r\nHost: b\r\n\r\nearly":              "a.example:22|early",
		"CONNECT [::1]:22 HTTP/1.0\n\n":                                      "[::1]:22|",
		"CONNECT  HTTP/1.1\r\n\r\n":                                          "error",
		"GET http://a/ HTTP/1.1\r\n\r\n":                                     "|GET http://a/ HTTP/1.1\r\n\r\n",
		hello + "\x05\x01\x00\x03\x01a\x00\x16early":                         "a:22|early",
		hello + "\x05\x01\x00\x01\xc0\x00\x02\x01\x01\xbb":                   "192.0.2.1:443|",
		hello + "\x05\x01\x00\x04" + strings.Repeat("\x00", 16) + "\x00\x01": "[::]:1|",
		hello + "\x05\x03\x00\x03\x01a\x00\x16":                              "error", // UDP
		hello + "\x05\x01\x00\x03\x09a":                                      "error",
		"\x05\x01\x02\x05\x01\x00\x03\x01a\x00\x16":                          "error",
	}
}

func TestTunnel(t *testing.T) {
	cases := tunnelCases()
	cases["CONNECT a:1 HTTP/1.1\r\n"+strings.Repeat("x", MaxHead)+"\r\n\r\n"] = "error"
	for input, want := range cases {
		if got := tunnel(strings.NewReader(input)); got != want {
			t.Errorf("%.80q: got %.80q", input, got)
		}
	}
}

func FuzzTunnel(f *testing.F) {
	for input := range tunnelCases() {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		if whole, split := tunnel(strings.NewReader(input)), tunnel(iotest.OneByteReader(strings.NewReader(input))); whole != split {
			t.Errorf("whole %q, in pieces %q", whole, split)
		}
	})
}
