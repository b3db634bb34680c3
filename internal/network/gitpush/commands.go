// Package gitpush reads the start of a request to git-receive-pack, and writes the report that refuses one.
// The format is that of gitprotocol-pack(5). Read takes less than git does: whatever two servers might
// understand differently is an error.
package gitpush

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
)

const (
	// MaxHead bounds all that comes before the pack. It holds some 15,000 refs.
	MaxHead   = 2 << 20
	maxPacket = 65520
	sizeBytes = 4
	flush     = "0000"

	sha1Digits, sha256Digits = 40, 64
)

// The errors of Read. Neither quotes the request.
var (
	ErrMalformed = errors.New("it is not a push in git's usual form")
	ErrTooLong   = errors.New("its list of refs is longer than 2 MiB")
)

// A Command changes one ref.
type Command struct {
	Ref     string
	Deletes bool
}

// A Request is a push without its pack. Git sends one with no command to see whether it needs a login.
type Request struct {
	Commands []Command
	Options  []string
	// Head is the bytes that were read. If there are commands, the pack follows.
	Head         []byte
	capabilities []string
}

func (r *Request) has(capability string) bool {
	return slices.ContainsFunc(r.capabilities, func(c string) bool {
		name, _, _ := strings.Cut(c, "=")
		return name == capability
	})
}

type parser struct {
	Request
	src  io.Reader
	head bytes.Buffer
}

// Read reads up to the pack, and no further.
func Read(src io.Reader) (*Request, error) {
	p := &parser{src: src}
	if err := p.request(); err != nil {
		return nil, err
	}
	p.Head = p.head.Bytes()
	return &p.Request, nil
}

func (p *parser) request() error {
	lines, err := p.section()
	if err != nil {
		return err
	}
	for len(lines) > 0 && strings.HasPrefix(lines[0], "shallow ") {
		if !objectID(strings.TrimSuffix(lines[0][len("shallow "):], "\n")) {
			return ErrMalformed
		}
		lines = lines[1:]
	}
	if len(lines) == 0 {
		if _, err := io.ReadFull(p.src, make([]byte, 1)); !errors.Is(err, io.EOF) {
			return ErrMalformed
		}
		return nil
	}
	first, capabilities, _ := strings.Cut(lines[0], "\x00")
	p.capabilities, lines[0] = strings.Fields(capabilities), first
	if first == "push-cert" {
		lines = certified(lines[1:])
	}
	for _, line := range lines {
		c, ok := command(line)
		if !ok {
			return ErrMalformed
		}
		p.Commands = append(p.Commands, c)
	}
	if len(p.Commands) == 0 {
		return ErrMalformed
	}
	if p.has("push-options") {
		p.Options, err = p.section()
	}
	return err
}

// section returns the packets up to the next flush.
func (p *parser) section() (lines []string, err error) {
	for {
		digits, err := p.take(sizeBytes)
		if err != nil || digits == flush {
			return lines, err
		}
		size, err := strconv.ParseUint(digits, 16, 16)
		if err != nil || size <= sizeBytes || size > maxPacket {
			return nil, ErrMalformed
		}
		line, err := p.take(int(size) - sizeBytes)
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
}

func (p *parser) take(n int) (string, error) {
	start := p.head.Len()
	if start+n > MaxHead {
		return "", ErrTooLong
	}
	if _, err := io.CopyN(&p.head, p.src, int64(n)); err != nil {
		return "", ErrMalformed
	}
	return string(p.head.Bytes()[start:]), nil
}

// certified returns the commands in a push certificate, or none if it is not in the usual form.
// Git joins the packets and looks for the last line that starts a signature, where other servers
// go by packets and the first such line. Only a certificate on which they agree passes.
func certified(lines []string) []string {
	const signature = "-----BEGIN "
	notOneLine := func(line string) bool {
		return strings.IndexAny(line, "\n\x00") != len(line)-1 || line[len(line)-1] != '\n'
	}
	blank := slices.Index(lines, "\n")
	signed := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, signature) })
	if blank < 1 || signed < blank || slices.Index(lines, "push-cert-end\n") != len(lines)-1 || slices.ContainsFunc(lines, notOneLine) {
		return nil
	}
	for _, line := range slices.Concat(lines[:blank], lines[signed+1:]) {
		if id, _, spaced := strings.Cut(line, " "); spaced && len(id) >= sha1Digits || strings.HasPrefix(line, signature) {
			return nil
		}
	}
	return lines[blank+1 : signed]
}

func command(line string) (Command, bool) {
	before, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
	after, ref, _ := strings.Cut(rest, " ")
	plain := ref != "" && !strings.ContainsFunc(ref, func(r rune) bool { return r <= ' ' })
	return Command{Ref: ref, Deletes: strings.Trim(after, "0") == ""}, plain && objectID(before) && objectID(after) && len(before) == len(after)
}

func objectID(s string) bool {
	return (len(s) == sha1Digits || len(s) == sha256Digits) && strings.Trim(s, "0123456789abcdef") == ""
}
