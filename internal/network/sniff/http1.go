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
	switches bool // the connection changes to another protocol if the server agrees
}

// forwardRequests checks and forwards HTTP/1 requests. It returns nil only after a request that may change the
// protocol.
func (s *Stream) forwardRequests(dst io.Writer, check func(Claim) error) error {
	for {
		lines, size, err := s.readHead()
		if err != nil {
			return err
		}
		req, err := parseRequest(lines)
		if err != nil {
			return err
		}
		if err := check(req.Claim); err != nil {
			return err
		}
		if _, err := dst.Write(withCRLF(s.buf[:size], s.sent)); err != nil {
			return err
		}
		s.discard(size)
		s.requests++
		if req.chunked {
			err = s.forwardChunks(dst)
		} else {
			err = s.forwardBody(dst, req.length)
		}
		if err != nil || req.switches {
			return err
		}
	}
}

// readHead reads up to the empty line after a request's headers. It returns the lines, and their total size in buf.
func (s *Stream) readHead() (lines []string, size int, err error) {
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
			defer s.startHeadTimeout()()
		}
		lines = append(lines, line)
	}
	return lines[:len(lines)-1], size, nil
}

// lineEnd returns the position in buf just after the first line feed at or after start. It reads more as needed, up to
// limit.
func (s *Stream) lineEnd(start, limit int) (int, error) {
	for {
		if i := bytes.IndexByte(s.buf[start:], '\n'); i >= 0 && start+i < limit {
			return start + i + 1, nil
		}
		start = len(s.buf)
		if start >= limit {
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

// parseRequest parses a request's line and headers. It is stricter than net/http, which resolves ambiguities that the
// upstream server might resolve differently.
func parseRequest(lines []string) (request, error) {
	parts := strings.Split(lines[0], " ")
	if len(parts) != 3 || !validToken(parts[0]) || hasControl(lines[0]) || strings.Contains(lines[0], "\t") {
		return request{}, ErrMalformed
	}
	method, target, version := parts[0], parts[1], parts[2]
	if version != "HTTP/1.1" && version != "HTTP/1.0" {
		return request{}, ErrMalformed
	}
	header := http.Header{}
	for _, line := range lines[1:] {
		name, value, ok := strings.Cut(line, ":")
		if !ok || !validToken(name) || hasControl(value) {
			return request{}, ErrMalformed
		}
		header.Add(name, strings.Trim(value, " \t"))
	}
	req := request{Claim: Claim{Hosts: header["Host"], Header: header, Target: target}}
	req.switches = method == http.MethodConnect || header.Get("Upgrade") != ""

	scheme, rest, absolute := strings.Cut(target, "://")
	switch {
	case len(req.Hosts) > 1:
		return request{}, ErrMalformed
	case method == http.MethodConnect:
		req.Hosts = append(req.Hosts, target)
	case strings.HasPrefix(target, "/") || target == "*":
	case absolute && validToken(scheme):
		req.Hosts = append(req.Hosts, rest[:strings.IndexAny(rest+"/", "/?")])
	default:
		return request{}, ErrMalformed
	}

	lengths, codings := header["Content-Length"], header["Transfer-Encoding"]
	switch {
	case len(lengths)+len(codings) > 1:
		return request{}, ErrMalformed
	case len(codings) == 1:
		req.chunked = strings.EqualFold(codings[0], "chunked")
		if !req.chunked || version != "HTTP/1.1" {
			return request{}, ErrMalformed
		}
	case len(lengths) == 1:
		n, err := strconv.ParseUint(lengths[0], 10, 63)
		if err != nil {
			return request{}, ErrMalformed
		}
		req.length = int64(n)
	}
	return req, nil
}

// forwardChunks forwards a chunked body, including its trailers.
func (s *Stream) forwardChunks(dst io.Writer) error {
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
			return s.forwardTrailers(dst, line)
		}
		if err := s.forwardBody(dst, int64(len(line)+len("\r\n"))+int64(size)); err != nil {
			return err
		}
		if line, err = s.bodyLine(); err != nil {
			return err
		}
		if line != "" {
			return ErrMalformed
		}
		if err := s.forwardBuffered(dst, len("\r\n")); err != nil {
			return err
		}
	}
}

// forwardTrailers forwards line, which is next in buf, and the lines after it up to and including an empty one.
func (s *Stream) forwardTrailers(dst io.Writer, line string) error {
	for {
		err := s.forwardBuffered(dst, len(line)+len("\r\n"))
		if err != nil || line == "" {
			return err
		}
		if line, err = s.bodyLine(); err != nil {
			return err
		}
		if name, _, _ := strings.Cut(line, ":"); line != "" && (!validToken(name) || strings.EqualFold(name, "Host")) {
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

func validToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return !isTokenChar(r) })
}

func hasControl(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
}
