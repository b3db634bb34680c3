package sniff

import (
	"bytes"
	"io"
	"strings"
)

// Protocol is what a client speaks.
type Protocol uint8

// These are the protocols that name a host. Other stands for all the rest.
const (
	Other Protocol = iota
	TLS
	HTTP
	HTTP2 // without TLS
)

// These are the types of TLS record that at least one server accepts as the first record.
const (
	recordChangeCipher = 20
	recordAlert        = 21
	recordHandshake    = 22
)

// Sniff reads until the protocol is known, without forwarding anything. The caller must set a read deadline.
func (s *Stream) Sniff() (Protocol, error) {
	return s.sniff(nil)
}

// sniff reads until the protocol is known. If early is not nil, the bytes that do not yet reveal the protocol are
// written to it, so that a client of another protocol is not stalled.
func (s *Stream) sniff(early io.Writer) (Protocol, error) {
	s.protocol = Other
	var line firstLine
	seen := 0         // how much of buf has been scanned
	overlong := false // whether over MaxHead bytes have been forwarded with the protocol still unknown
	for {
		var known bool
		if !overlong && len(s.buf) > 0 && s.buf[0] >= recordChangeCipher && s.buf[0] <= recordHandshake {
			s.protocol, known = firstRecord(s.buf)
		} else {
			s.protocol, known = line.scan(s.buf[seen:])
			seen = len(s.buf)
		}
		// Hold a line back once it has an HTTP version, because some servers act on a request line that is cut short by
		// EOF.
		hold := early == nil || line.version
		switch {
		case known && overlong && s.protocol != Other, !known && hold && len(s.buf) > MaxHead:
			s.protocol = Other
			return Other, ErrMalformed
		case known:
			if bytes.HasPrefix(s.buf, []byte(http2Preface[:len("PRI * HTTP/2.0")])) && s.protocol == HTTP {
				s.protocol = HTTP2
			}
			return s.protocol, nil
		case !hold && len(s.buf) > s.sent:
			if _, err := early.Write(s.buf[s.sent:]); err != nil {
				return Other, err
			}
			s.sent = len(s.buf)
			if s.sent > MaxHead {
				s.discard(s.sent)
				seen, overlong = 0, true
			}
		}
		if err := s.fill(); err != nil {
			return Other, err
		}
	}
}

// firstRecord reports whether the first bytes of a connection begin a TLS record. It mostly ignores the version in the
// record's header, because servers ignore it too.
func firstRecord(start []byte) (p Protocol, known bool) {
	const header, clientHello = 5, 1
	if len(start) <= header {
		return Other, false
	}
	// A record's header is its type, two bytes of version and two of length.
	length := int(start[3])<<8 | int(start[4])
	switch {
	case start[0] == recordHandshake && length > 0 && start[header] == clientHello,
		start[0] == recordAlert && length == 2,
		start[0] == recordChangeCipher && length == 1,
		start[1] == 3 && length == 0:
		return TLS, true
	default:
		return Other, true
	}
}

// A firstLine is a state machine that detects whether even a lax server could read a line as an HTTP request. Such a
// line has a word, a space, and later a word that starts with "HTTP/" and a digit.
type firstLine struct {
	inMethod, pastMethod bool
	matched              int // bytes of versionMark
	version              bool
}

const versionMark = " http/"

// scan consumes the next bytes of the line, and reports the protocol as soon as it is known.
func (l *firstLine) scan(b []byte) (p Protocol, known bool) {
	for _, c := range b {
		space := c == ' ' || c >= '\t' && c <= '\r'
		switch {
		case c == '\n' && l.version:
			return HTTP, true
		case c == '\n' && l.inMethod:
			return Other, true
		case space:
			l.pastMethod, l.matched = l.inMethod, 1
		case !l.pastMethod && !isTokenChar(rune(c)):
			return Other, true
		case !l.pastMethod:
			l.inMethod = true
		case l.matched == len(versionMark):
			l.version, l.matched = l.version || c >= '0' && c <= '9', 0
		case l.matched > 0 && c|0x20 == versionMark[l.matched]:
			l.matched++
		default:
			l.matched = 0
		}
	}
	return Other, false
}

func isTokenChar(r rune) bool {
	return r > ' ' && r < 0x7f && !strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}
