package sniff

import (
	"bytes"
	"io"
	"strings"
)

// Protocol is what a client speaks.
type Protocol uint8

// The protocols that name a host, and all the others.
const (
	Other Protocol = iota
	TLS
	HTTP
	HTTP2 // in the clear
)

// The TLS records that some server takes as the first.
const (
	recordChangeCipher = 20
	recordAlert        = 21
	recordHandshake    = 22
)

// Sniff reads until the protocol is known, and passes nothing on. The caller sets the deadline.
func (s *Stream) Sniff() (Protocol, error) {
	return s.sniff(nil)
}

// sniff writes the bytes that do not yet tell the protocol to early, unless that is nil.
func (s *Stream) sniff(early io.Writer) (Protocol, error) {
	s.protocol = Other
	var line firstLine
	for seen, overlong := 0, false; ; {
		var known bool
		if !overlong && len(s.buf) > 0 && s.buf[0] >= recordChangeCipher && s.buf[0] <= recordHandshake {
			s.protocol, known = firstRecord(s.buf)
		} else {
			s.protocol, known = line.scan(s.buf[seen:])
			seen = len(s.buf)
		}
		// Some servers act on a request line that the end of the stream cuts short.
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
			if s.sent = len(s.buf); s.sent > MaxHead {
				s.drop(s.sent)
				seen, overlong = 0, true
			}
		}
		if err := s.fill(); err != nil {
			return Other, err
		}
	}
}

// firstRecord looks past the version in a record's header, because servers do.
func firstRecord(b []byte) (p Protocol, known bool) {
	const header, clientHello = 5, 1
	if len(b) <= header {
		return Other, false
	}
	length := int(b[3])<<8 | int(b[4])
	switch {
	case b[0] == recordHandshake && length > 0 && b[header] == clientHello,
		b[0] == recordAlert && length == 2,
		b[0] == recordChangeCipher && length == 1,
		b[1] == 3 && length == 0:
		return TLS, true
	default:
		return Other, true
	}
}

// A firstLine finds out, a byte at a time, whether even a lax server could take a line for a request:
// a word, a space, and further on a word that starts with "HTTP/" and a digit.
type firstLine struct {
	inMethod, pastMethod bool
	matched              int // bytes of versionMark
	version              bool
}

const versionMark = " http/"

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
		case !l.pastMethod && !isToken(rune(c)):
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

func isToken(r rune) bool {
	return r > ' ' && r < 0x7f && !strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}
