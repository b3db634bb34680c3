package sniff

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// A script is a client that sends its text in pieces of one size.
type script struct {
	net.Conn
	text  string
	piece int
	heard []byte
}

func (s *script) Read(p []byte) (int, error) {
	if s.text == "" {
		return 0, io.EOF
	}
	n := copy(p, s.text[:min(s.piece, len(s.text))])
	s.text = s.text[n:]
	return n, nil
}

func (s *script) Write(p []byte) (int, error) {
	s.heard = append(s.heard, p...)
	return len(p), nil
}

func (*script) SetReadDeadline(time.Time) error { return nil }

var errRefused = errors.New("refused")

// screened returns what a server gets when the host "bad" is refused.
func screened(text string, piece int) (string, error) {
	var out bytes.Buffer
	s := New(&script{text: text, piece: piece})
	err := s.Forward(&out, func(c Claim) error {
		if strings.Contains(strings.Join(c.Hosts, " "), "bad") {
			return errRefused
		}
		return nil
	})
	if err == nil {
		_, err = io.Copy(&out, s)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return out.String(), err
}

func hello(name string) string {
	var s script
	_ = tls.Client(&s, &tls.Config{ServerName: name}).Handshake()
	return string(s.heard)
}

const (
	good = "GET / HTTP/1.1\r\nHost: good\r\n\r\n"
	bad  = "GET / HTTP/1.1\r\nHost: bad\r\n\r\n"
	post = "POST / HTTP/1.1\r\nHost: good\r\n"
)

// frame makes an HTTP/2 frame of under 256 bytes on stream 1.
func frame(kind, flags byte, payload string) string {
	return string([]byte{0, 0, byte(len(payload)), kind, flags, 0, 0, 0, 1}) + payload
}

func TestPassesUnchanged(t *testing.T) {
	for _, text := range []string{
		good + "\r\n" + good,
		post + "Content-Length: 29\r\n\r\n" + bad + good,
		post + "Transfer-Encoding: Chunked\r\n\r\n1d;x=y\r\n" + bad + "\r\n0\r\nSum: 1\r\n\r\n" + good,
		post + "Upgrade: websocket\r\n\r\n\x81\x05hello",
		"CONNECT good:443 HTTP/1.1\r\n\r\n" + hello("good"),
		hello("good") + "\x17\x03\x03",
		http2Preface + frame(frameHeaders, flagEndHeaders|flagPadded, "\x01\x01\x04good\x00") + frame(0, 0, bad),
		"SSH-2.0-OpenSSH\r\n", "ping", "\x16\x00\x00\x00\x01\x00\x00\x00", "OPTIONS * RTSP/1.0\r\n\r\n",
		"log " + strings.Repeat("x", 3*MaxHead) + "\n",
	} {
		for _, piece := range []int{1, 7, 1 << 20} {
			if got, err := screened(text, piece); got != text || err != nil {
				t.Errorf("%.80q in pieces of %d: got %.80q, %v", text, piece, got, err)
			}
		}
	}
}

func TestRefusedAndMalformedInputIsStopped(t *testing.T) {
	for _, text := range []string{
		bad, "\r\n\r\n" + bad, " " + bad, good + bad, good + "\x00" + bad,
		"GET / HTTP/1.1\nhOsT:bad\n\n",
		"GET\t/\thttp/1.1 \r\nHost: bad\r\n\r\n",
		"GET /" + strings.Repeat("x", 2*MaxHead) + " HTTP/1.1\r\nHost: bad\r\n\r\n",
		post + "X: " + strings.Repeat("x", MaxHead) + "\r\n\r\n" + bad,
		post + "Host: bad\r\n\r\n",
		post + " bad\r\n\r\n",
		post + "X: y\rHost: bad\r\n\r\n",
		"GET / HTTP/1.1\r\nHost : bad\r\n\r\n",
		post + "Content-Length: +29\r\n\r\n" + bad,
		post + "Content-Length: 29\r\nContent-Length: 0\r\n\r\n" + bad,
		post + "Content-Length: 34\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + bad,
		post + "Transfer-Encoding: chunked\r\n\r\n1d;\n\r\n" + bad + "\r\n0\r\n\r\n",
		post + "Transfer-Encoding: chunked\r\n\r\n0\r\nHost: bad\r\n\r\n",
		post + "Upgrade: x\r\n\r\n" + bad,
		"CONNECT good:443 HTTP/1.1\r\n\r\n" + hello("bad"),
		hello("bad"),
		"\x16\x00\x00" + hello("bad")[3:],
		"\x15\x03\x01\x00\x02\x01\x5a" + hello("bad"),
		"\x16\x03\x01\x00\x00" + hello("bad"),
		http2Preface + frame(frameHeaders, 0, "\x01\x03b") + frame(frameContinuation, flagEndHeaders, "ad") + frame(0, 0, "bad"),
	} {
		for _, piece := range []int{1, 7, 1 << 20} {
			got, err := screened(text, piece)
			if strings.Contains(got, "bad") || !errors.Is(err, errRefused) && !errors.Is(err, ErrMalformed) {
				t.Errorf("%.80q in pieces of %d: got %.80q, %v", text, piece, got, err)
			}
		}
	}
}

func TestBareLineFeedsBecomeCRLF(t *testing.T) {
	if got, err := screened("GET / HTTP/1.1\nHost: good\n\n", 1); got != good || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// FuzzForward has net/http stand for the server: whatever it reads from the output must have been checked.
func FuzzForward(f *testing.F) {
	for _, text := range []string{
		good + bad, post + "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n" + bad, post + "Content-Length: 29\r\n\r\n" + bad,
		post + "Upgrade: x\r\n\r\n" + bad, hello("bad"), http2Preface + frame(frameHeaders, 0x2c, "\x00\x00\x00\x00\x00\x00\x01\x03bad"),
	} {
		f.Add(text, uint8(3))
	}
	f.Fuzz(func(t *testing.T, text string, piece uint8) {
		got, _ := screened(text, int(piece)+1)
		for server := bufio.NewReader(strings.NewReader(got)); ; {
			r, err := http.ReadRequest(server)
			if err != nil || r.ProtoMajor != 1 {
				return
			}
			if r.Host == "bad" {
				t.Fatalf("the server got %q", got)
			}
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				return
			}
		}
	})
}
