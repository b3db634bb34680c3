package sniff

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// SOCKS5, from RFC 1928.
const (
	socksVersion = 5
	socksNoAuth  = 0
	socksConnect = 1
	socksIPv4    = 1
	socksName    = 3
	socksIPv6    = 4

	socksGoOn        = "\x05\x00"
	socksNoMethod    = "\x05\xff"
	socksGranted     = "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"
	socksUnsupported = "\x05\x07\x00\x01\x00\x00\x00\x00\x00\x00"
)

// Tunnel reads a proxy client's CONNECT, in HTTP or SOCKS5, and tells it to go ahead. It returns
// the host:port as the client wrote it. For any other request it returns "", and takes nothing from the Stream.
func (s *Stream) Tunnel() (target string, err error) {
	defer s.hurry()()
	if err := s.need(1); err != nil {
		return "", err
	}
	if s.buf[0] == socksVersion {
		return s.socks()
	}
	const method = "CONNECT "
	if err := s.need(len(method)); err != nil || !bytes.HasPrefix(s.buf, []byte(method)) {
		return "", err
	}
	end := len(method)
	for ; !bytes.HasSuffix(s.buf[:end], []byte("\n\r\n")) && !bytes.HasSuffix(s.buf[:end], []byte("\n\n")); end++ {
		if end == MaxHead {
			return "", ErrMalformed
		}
		if err := s.need(end + 1); err != nil {
			return "", err
		}
	}
	line, _, _ := bytes.Cut(s.buf, []byte("\n"))
	words := strings.Fields(string(line))
	if len(words) != 3 || !strings.HasPrefix(words[2], "HTTP/1.") {
		return "", ErrMalformed
	}
	s.drop(end)
	return words[1], s.say("HTTP/1.1 200 OK\r\n\r\n")
}

func (s *Stream) socks() (target string, err error) {
	// take returns zeros after an error.
	take := func(n int) []byte {
		field := make([]byte, n)
		if err == nil {
			if err = s.need(n); err == nil {
				s.drop(copy(field, s.buf))
			}
		}
		return field
	}
	if methods := take(int(take(2)[1])); err != nil || bytes.IndexByte(methods, socksNoAuth) < 0 {
		return "", errors.Join(ErrMalformed, s.say(socksNoMethod))
	}
	err = s.say(socksGoOn)
	head := take(4) // version, command, reserved, kind of address
	var host string
	switch head[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(take(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(take(16))).String()
	case socksName:
		host = string(take(int(take(1)[0])))
	}
	port := binary.BigEndian.Uint16(take(2))
	if err != nil || head[0] != socksVersion || head[1] != socksConnect || host == "" {
		return "", errors.Join(ErrMalformed, s.say(socksUnsupported))
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), s.say(socksGranted)
}

func (s *Stream) say(reply string) error {
	_, err := io.WriteString(s.conn, reply)
	return err
}
