package blocklist

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// The largest public lists have some three million names, in 100 MiB.
const (
	maxBytes   = 512 << 20 // as sent, and again unpacked
	maxEntries = 10_000_000
	maxLine    = 1 << 20
)

// A kind says what a line does to its name. A name that is on several lines has several.
type kind uint64

const (
	denyAll     kind = 1 << iota // the name and all below it
	denyBelow                    // only what is below it
	exceptAll                    // cancels denies as denyAll makes them
	exceptBelow                  // the same for denyBelow
	kindMask    kind = 1<<iota - 1
)

// parse calls add for each entry of a list, and returns the number of lines that it could not use.
func parse(r io.Reader, add func(name string, k kind)) (skipped int, err error) {
	r, err = decode(r)
	if err != nil {
		return 0, err
	}
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	lines.Split(scanLines)
	entries, blank := 0, true
	count := func(name string, k kind) { entries++; add(name, k) }
	for lines.Scan() {
		line := strings.TrimSpace(lines.Text())
		switch {
		case line == "":
			continue
		case entries == 0 && line[0] == '<':
			return 0, errors.New("it is a web page, not a list")
		case !isComment(line) && !parseLine(line, count):
			skipped++
		}
		if blank = false; entries > maxEntries {
			return 0, fmt.Errorf("it has over %d names", maxEntries)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return 0, fmt.Errorf("it has a line of over %d MiB", maxLine>>20)
	case err != nil:
		return 0, err
	case blank:
		return 0, errors.New("it is empty")
	case entries == 0 && skipped > 0:
		return 0, errors.New("no line of it names a host")
	}
	return skipped, nil
}

// decode unpacks gzip and turns UTF-16 into UTF-8, going by the first bytes: servers label lists carelessly.
func decode(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(&bounded{r, maxBytes})
	if start, _ := in.Peek(2); string(start) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(in)
		if err != nil {
			return nil, err
		}
		in = bufio.NewReader(&bounded{unpacked, maxBytes})
	}
	var unmarked transform.Transformer = transform.Nop
	switch start, err := in.Peek(2); {
	case errors.Is(err, io.EOF):
	case err != nil:
		return nil, err
	case start[0] == 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	case start[1] == 0:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return transform.NewReader(in, unicode.BOMOverride(unmarked)), nil
}

// bounded fails where io.LimitReader would pass off the start of a list as all of it.
type bounded struct {
	r    io.Reader
	left int
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if b.left -= n; b.left < 0 {
		return 0, fmt.Errorf("it is over %d MiB", maxBytes>>20)
	}
	return n, err
}

func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

func isComment(line string) bool {
	return strings.IndexByte("#!;", line[0]) >= 0 || strings.HasPrefix(line, "//") || line[0] == '[' && strings.HasSuffix(line, "]")
}

// parseLine reports whether all of a line was understood.
func parseLine(line string, add func(string, kind)) bool {
	word, rest := line, ""
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		word, rest = line[:i], strings.TrimSpace(line[i:])
	}
	if rest != "" && !isComment(rest) {
		_, err := netip.ParseAddr(word)
		return err == nil && parseHosts(rest, add)
	}
	all, below := denyAll, denyBelow
	word, exception := strings.CutPrefix(word, "@@")
	if exception {
		all, below = exceptAll, exceptBelow
	}
	word, adblock := strings.CutPrefix(word, "||")
	if adblock {
		var whole bool
		if word, whole = strings.CutSuffix(strings.TrimSuffix(word, "|"), "^"); !whole {
			return false
		}
	}
	word, wildcard := strings.CutPrefix(word, "*.")
	name, err := policy.ParseTypedName(word)
	switch {
	case err != nil:
		return false
	case wildcard:
		add(name, below)
	case adblock || strings.Contains(name, "."): // a lone word is more likely prose than a top-level domain
		add(name, all)
	default:
		return false
	}
	return true
}

// parseHosts reads what follows the address in a hosts file, which starts with the machine's own names.
func parseHosts(names string, add func(string, kind)) bool {
	names, _, _ = strings.Cut(names, "#")
	understood := true
	for word := range strings.FieldsSeq(names) {
		switch name, err := policy.ParseTypedName(word); {
		case err != nil:
			understood = understood && word == "0.0.0.0"
		case strings.Contains(name, ".") && name != "localhost.localdomain":
			add(name, denyAll)
		}
	}
	return understood
}
