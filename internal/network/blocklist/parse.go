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

	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/charset"
)

// These limits are well above the largest public lists, which have about three million names in 100 MiB.
const (
	maxBytes   = 512 << 20 // applies both before and after decompression
	maxEntries = 10_000_000
	maxLine    = 1 << 20
)

// An entryKind is a set of bits that say what a list does with a name. A name that appears on several lines can have
// several bits.
type entryKind uint64

const (
	denyAll     entryKind = 1 << iota // denies the name and its subdomains
	denyBelow                         // denies only the subdomains
	exceptAll                         // exempts the name and its subdomains
	exceptBelow                       // exempts only the subdomains
	kindMask    entryKind = 1<<iota - 1
)

// parse calls add for each entry of a list, and returns the number of lines that it could not use.
func parse(r io.Reader, add func(name string, k entryKind)) (skipped int, err error) {
	r, err = newTextReader(r)
	if err != nil {
		return 0, err
	}
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	lines.Split(scanLines)
	entries := 0
	blank := true
	count := func(name string, k entryKind) { entries++; add(name, k) }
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
		blank = false
		if entries > maxEntries {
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

// newTextReader returns the list as UTF-8 text. It recognizes gzip by the first bytes, because servers often send the
// wrong headers for lists.
func newTextReader(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(&limitedReader{r, maxBytes})
	if start, _ := in.Peek(2); string(start) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(in)
		if err != nil {
			return nil, err
		}
		in = bufio.NewReader(&limitedReader{unpacked, maxBytes})
	}
	return charset.NewReader(in), nil
}

// A limitedReader fails once too many bytes have been read. io.LimitReader would report EOF instead, and a truncated
// list would then look complete.
type limitedReader struct {
	r    io.Reader
	left int
}

func (b *limitedReader) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	b.left -= n
	if b.left < 0 {
		return 0, fmt.Errorf("it is over %d MiB", maxBytes>>20)
	}
	return n, err
}

// scanLines is a bufio.SplitFunc that ends a line at either CR or LF.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// isComment reports whether a non-empty line is a comment, or a section header such as "[Adblock Plus 2.0]".
func isComment(line string) bool {
	isSection := line[0] == '[' && strings.HasSuffix(line, "]")
	return strings.IndexByte("#!;", line[0]) >= 0 || strings.HasPrefix(line, "//") || isSection
}

// parseLine parses a plain name, a hosts-file line or an Adblock rule, and calls add for each entry. It reports whether
// the whole line was understood.
func parseLine(line string, add func(string, entryKind)) bool {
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
	case adblock || strings.Contains(name, "."): // A word with no dot is more likely prose than a top-level domain.
		add(name, all)
	default:
		return false
	}
	return true
}

// parseHosts parses the names that follow the address on a line of a hosts file. It ignores names such as localhost,
// because such files begin with the machine's own names.
func parseHosts(names string, add func(string, entryKind)) bool {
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
