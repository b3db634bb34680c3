package sniff

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// maxChunkLine bounds the line that gives a chunk's size, and each trailer.
const maxChunkLine = 16 << 10

type request struct {
	Claim
	length   int64
	chunked  bool
	switches bool // to another protocol, if the server agrees
}

// forwardRequests returns nil after a request that may change the protocol.
func (s *Stream) forwardRequests(dst io.Writer, check func(Claim) error) error {
	for {
		lines, size, err := s.head()
		if err != nil {
			return err
		}
		r, err := parseRequest(lines)
		if err != nil {
			return err
		}
		if err := check(r.Claim); err != nil {
			return err
		}
		if _, err := dst.Write(withCRLF(s.buf[:size], s.sent)); err != nil {
			return err
		}
		s.drop(size)
		s.requests++
		if r.chunked {
			err = s.passChunks(dst)
		} else {
			err = s.passBody(dst, r.length)
		}
		if err != nil || r.switches {
			return err
		}
	}
}

// head reads up to the empty line after a request's headers, and returns the lines and their size in buf.
func (s *Stream) head() (lines []string, size int, err error) {
	for len(lines) == 0 || lines[len(lines)-1] != "" {
		start := size
		if size, err = s.lineEnd(start, MaxHead); err != nil {
			return nil, 0, err
		}
		line := strings.TrimSuffix(string(s.buf[start:size-1]), "\r")
		if line == "" && len(lines) == 0 {
			continue
		}
		if len(lines) == 0 {
			defer s.hurry()()
		}
		lines = append(lines, line)
	}
	return lines[:len(lines)-1], size, nil
}

// lineEnd returns the position in buf after the first line feed at or past start.
func (s *Stream) lineEnd(start, limit int) (int, error) {
	for {
		if i := bytes.IndexByte(s.buf[start:], '\n'); i >= 0 && start+i < limit {
			return start + i + 1, nil
		}
		if start = len(s.buf); start >= limit {
			return 0, ErrMalformed
		}
		if err := s.fill(); err != nil {
			return 0, err
		}
	}
}

// withCRLF returns head[from:] with every line ending in CR LF, since servers differ on a bare LF.
func withCRLF(head []byte, from int) []byte {
	out := make([]byte, 0, len(head))
	for i := from; i < len(head); i++ {
		if head[i] == '\n' && (i == 0 || head[i-1] != '\r') {
			out = append(out, '\r')
		}
		out = append(out, head[i])
	}
	return out
}

// parseRequest is stricter than net/http, which settles an ambiguity that the next server may settle the other way.
func parseRequest(lines []string) (request, error) {
	parts := strings.Split(lines[0], " ")
	if len(parts) != 3 || !token(parts[0]) || hasControl(lines[0]) || strings.Contains(lines[0], "\t") {
		return request{}, ErrMalformed
	}
	method, target, version := parts[0], parts[1], parts[2]
	if version != "HTTP/1.1" && version != "HTTP/1.0" {
		return request{}, ErrMalformed
	}
	h := http.Header{}
	for _, line := range lines[1:] {
		name, value, ok := strings.Cut(line, ":")
		if !ok || !token(name) || hasControl(value) {
			return request{}, ErrMalformed
		}
		h.Add(name, strings.Trim(value, " \t"))
	}
	r := request{Claim: Claim{Hosts: h["Host"], Header: h, Target: target}}
	r.switches = method == http.MethodConnect || h.Get("Upgrade") != ""

	scheme, rest, absolute := strings.Cut(target, "://")
	switch {
	case len(r.Hosts) > 1:
		return request{}, ErrMalformed
	case method == http.MethodConnect:
		r.Hosts = append(r.Hosts, target)
	case strings.HasPrefix(target, "/") || target == "*":
	case absolute && token(scheme):
		r.Hosts = append(r.Hosts, rest[:strings.IndexAny(rest+"/", "/?")])
	default:
		return request{}, ErrMalformed
	}

	lengths, codings := h["Content-Length"], h["Transfer-Encoding"]
	switch {
	case len(lengths)+len(codings) > 1:
		return request{}, ErrMalformed
	case len(codings) == 1:
		if r.chunked = strings.EqualFold(codings[0], "chunked"); !r.chunked || version != "HTTP/1.1" {
			return request{}, ErrMalformed
		}
	case len(lengths) == 1:
		n, err := strconv.ParseUint(lengths[0], 10, 63)
		if err != nil {
			return request{}, ErrMalformed
		}
		r.length = int64(n)
	}
	return r, nil
}

func (s *Stream) passChunks(dst io.Writer) error {
	for {
		line, err := s.bodyLine()
		if err != nil {
			return err
		}
		digits, _, _ := strings.Cut(line, ";")
		size, err := strconv.ParseUint(digits, 16, 48)
		if err != nil {
			return ErrMalformed
		}
		if size == 0 {
			return s.passTrailers(dst, line)
		}
		if err := s.passBody(dst, int64(len(line)+len("\r\n"))+int64(size)); err != nil {
			return err
		}
		if line, err = s.bodyLine(); err != nil {
			return err
		}
		if line != "" {
			return ErrMalformed
		}
		if err := s.pass(dst, len("\r\n")); err != nil {
			return err
		}
	}
}

// passTrailers sends on line, which is next in buf, and those after it up to an empty one.
func (s *Stream) passTrailers(dst io.Writer, line string) error {
	for {
		err := s.pass(dst, len(line)+len("\r\n"))
		if err != nil || line == "" {
			return err
		}
		if line, err = s.bodyLine(); err != nil {
			return err
		}
		if name, _, _ := strings.Cut(line, ":"); line != "" && (!token(name) || strings.EqualFold(name, "Host")) {
			return ErrMalformed
		}
	}
}

// bodyLine returns the next line of a chunked body, and leaves it in buf.
func (s *Stream) bodyLine() (string, error) {
	end, err := s.lineEnd(0, maxChunkLine)
	if err != nil {
		return "", err
	}
	line, ok := strings.CutSuffix(string(s.buf[:end]), "\r\n")
	if !ok || hasControl(line) {
		return "", ErrMalformed
	}
	return line, nil
}

func token(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return !isToken(r) })
}

func hasControl(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
}
