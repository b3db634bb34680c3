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

	socksMethodAccepted = "\x05\x00"
	socksNoMethod       = "\x05\xff"
	socksGranted        = "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"
	socksUnsupported    = "\x05\x07\x00\x01\x00\x00\x00\x00\x00\x00"
)

// Tunnel reads a proxy client's CONNECT request, in HTTP or SOCKS5, and replies that it succeeded. It returns the
// host:port as the client wrote it. For any other request it returns "", and consumes nothing.
func (s *Stream) Tunnel() (target string, err error) {
	defer s.startHeadTimeout()()
	if err := s.fillTo(1); err != nil {
		return "", err
	}
	if s.buf[0] == socksVersion {
		return s.readSOCKS()
	}
	const method = "CONNECT "
	if err := s.fillTo(len(method)); err != nil || !bytes.HasPrefix(s.buf, []byte(method)) {
		return "", err
	}
	end := len(method)
	for ; !bytes.HasSuffix(s.buf[:end], []byte("\n\r\n")) && !bytes.HasSuffix(s.buf[:end], []byte("\n\n")); end++ {
		if end == MaxHead {
			return "", ErrMalformed
		}
		if err := s.fillTo(end + 1); err != nil {
			return "", err
		}
	}
	line, _, _ := bytes.Cut(s.buf, []byte("\n"))
	words := strings.Fields(string(line))
	if len(words) != 3 || !strings.HasPrefix(words[2], "HTTP/1.") {
		return "", ErrMalformed
	}
	s.discard(end)
	return words[1], s.writeReply("HTTP/1.1 200 OK\r\n\r\n")
}

// readSOCKS performs the server's side of a SOCKS5 handshake, and returns the requested host:port.
func (s *Stream) readSOCKS() (target string, err error) {
	// next consumes n bytes. After an error it returns zeros, so err only needs checking before each reply.
	next := func(n int) []byte {
		field := make([]byte, n)
		if err == nil {
			if err = s.fillTo(n); err == nil {
				s.discard(copy(field, s.buf))
			}
		}
		return field
	}
	greeting := next(2) // version, number of methods
	methods := next(int(greeting[1]))
	if err != nil || bytes.IndexByte(methods, socksNoAuth) < 0 {
		return "", errors.Join(ErrMalformed, s.writeReply(socksNoMethod))
	}
	err = s.writeReply(socksMethodAccepted)
	head := next(4) // version, command, reserved, kind of address
	var host string
	switch head[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(next(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(next(16))).String()
	case socksName:
		host = string(next(int(next(1)[0])))
	}
	port := binary.BigEndian.Uint16(next(2))
	if err != nil || head[0] != socksVersion || head[1] != socksConnect || host == "" {
		return "", errors.Join(ErrMalformed, s.writeReply(socksUnsupported))
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), s.writeReply(socksGranted)
}

func (s *Stream) writeReply(reply string) error {
	_, err := io.WriteString(s.conn, reply)
	return err
}
