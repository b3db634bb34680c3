// Package gitpush parses the start of a request to git-receive-pack ([Read]), and writes the report that refuses a push
// ([Request.Refuse]). The format is described in gitprotocol-pack(5). Read is stricter than git: anything that two
// servers might interpret differently is an error.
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
	// MaxHead limits everything that comes before the pack. It is enough for about 15,000 refs.
	MaxHead     = 2 << 20
	maxPacket   = 65520
	sizeBytes   = 4
	flushPacket = "0000"

	sha1Digits, sha256Digits = 40, 64
)

// These are the errors of Read. Neither quotes the request.
var (
	ErrMalformed = errors.New("it is not a push in git's usual form")
	ErrTooLong   = errors.New("its list of refs is longer than 2 MiB")
)

// A Command changes one ref.
type Command struct {
	Ref     string
	Deletes bool
}

// A Request is a push without its pack. git sends a request with no commands to find out whether it has to log in.
type Request struct {
	Commands []Command
	Options  []string
	// Head holds the bytes that were read. If there are commands, the pack follows them.
	Head         []byte
	capabilities []string
}

func (r *Request) hasCapability(capability string) bool {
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

// Read parses a request up to its pack, and reads nothing beyond that.
func Read(src io.Reader) (*Request, error) {
	p := &parser{src: src}
	if err := p.readRequest(); err != nil {
		return nil, err
	}
	p.Head = p.head.Bytes()
	return &p.Request, nil
}

func (p *parser) readRequest() error {
	lines, err := p.readSection()
	if err != nil {
		return err
	}
	for len(lines) > 0 && strings.HasPrefix(lines[0], "shallow ") {
		if !isObjectID(strings.TrimSuffix(lines[0][len("shallow "):], "\n")) {
			return ErrMalformed
		}
		lines = lines[1:]
	}
	if len(lines) == 0 {
		// A request with no commands must end here.
		if _, err := io.ReadFull(p.src, make([]byte, 1)); !errors.Is(err, io.EOF) {
			return ErrMalformed
		}
		return nil
	}
	first, capabilities, _ := strings.Cut(lines[0], "\x00")
	lines[0] = first
	p.capabilities = strings.Fields(capabilities)
	if first == "push-cert" {
		lines = certificateCommands(lines[1:])
	}
	for _, line := range lines {
		c, ok := parseCommand(line)
		if !ok {
			return ErrMalformed
		}
		p.Commands = append(p.Commands, c)
	}
	if len(p.Commands) == 0 {
		return ErrMalformed
	}
	if p.hasCapability("push-options") {
		p.Options, err = p.readSection()
	}
	return err
}

// readSection returns the packets up to the next flush packet.
func (p *parser) readSection() (lines []string, err error) {
	for {
		digits, err := p.readBytes(sizeBytes)
		if err != nil || digits == flushPacket {
			return lines, err
		}
		size, err := strconv.ParseUint(digits, 16, 16)
		if err != nil || size <= sizeBytes || size > maxPacket {
			return nil, ErrMalformed
		}
		line, err := p.readBytes(int(size) - sizeBytes)
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
}

// readBytes reads exactly n bytes, and also appends them to p.head.
func (p *parser) readBytes(n int) (string, error) {
	start := p.head.Len()
	if start+n > MaxHead {
		return "", ErrTooLong
	}
	if _, err := io.CopyN(&p.head, p.src, int64(n)); err != nil {
		return "", ErrMalformed
	}
	return string(p.head.Bytes()[start:]), nil
}

// certificateCommands returns the commands in a push certificate, or nil if the certificate is not in the usual form.
// git joins the packets and looks for the last line that starts a signature, while other servers go packet by packet
// and use the first such line. A certificate is accepted only if both readings agree.
func certificateCommands(lines []string) []string {
	const signature = "-----BEGIN "
	notOneLine := func(line string) bool {
		return strings.IndexAny(line, "\n\x00") != len(line)-1 || line[len(line)-1] != '\n'
	}
	blank := slices.Index(lines, "\n")
	signed := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, signature) })
	if blank < 1 || signed < blank {
		return nil
	}
	if slices.Index(lines, "push-cert-end\n") != len(lines)-1 || slices.ContainsFunc(lines, notOneLine) {
		return nil
	}
	for _, line := range slices.Concat(lines[:blank], lines[signed+1:]) {
		id, _, hasSpace := strings.Cut(line, " ")
		looksLikeCommand := hasSpace && len(id) >= sha1Digits
		if looksLikeCommand || strings.HasPrefix(line, signature) {
			return nil
		}
	}
	return lines[blank+1 : signed]
}

// parseCommand parses a line of the form "OLD-ID NEW-ID REF".
func parseCommand(line string) (Command, bool) {
	before, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
	after, ref, _ := strings.Cut(rest, " ")
	validRef := ref != "" && !strings.ContainsFunc(ref, func(r rune) bool { return r <= ' ' })
	validIDs := isObjectID(before) && isObjectID(after) && len(before) == len(after)
	return Command{Ref: ref, Deletes: strings.Trim(after, "0") == ""}, validRef && validIDs
}

func isObjectID(s string) bool {
	return (len(s) == sha1Digits || len(s) == sha256Digits) && strings.Trim(s, "0123456789abcdef") == ""
}
