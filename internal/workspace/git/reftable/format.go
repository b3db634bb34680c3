package reftable

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A table consists of a header, blocks and a footer. A block consists of its type, its size in 3 bytes, records, and
// restart points. A restart point is the offset of a record that stores its whole key. Every other record shares a
// prefix of its key with the record before it.
const (
	magic           = "REFT"
	blockHeaderSize = 4
	// footerExtra is what a footer adds to its copy of the header: five offsets and a CRC.
	footerExtra = 5*8 + 4

	refBlock    = 'r'
	logBlock    = 'g'
	indexBlock  = 'i'
	objectBlock = 'o'
)

// These are the record types. A record in a log block is either a deletionRecord or a logRecord.
const (
	deletionRecord = 0
	hashRecord     = 1
	peeledRecord   = 2
	symrefRecord   = 3
	logRecord      = 1
)

// maxUpdateIndex bounds the update index, so that incrementing it cannot overflow.
const maxUpdateIndex = 1 << 62

var errMalformed = errors.New("the table is malformed")

// A decoder reads fields from a block. After its first failure, it returns zero values.
type decoder struct {
	data   []byte
	failed bool
}

func (d *decoder) bytes(size uint64) []byte {
	if size > uint64(len(d.data)) {
		d.data, d.failed = nil, true
		return nil
	}
	field := d.data[:size]
	d.data = d.data[size:]
	return field
}

// varint reads a number in git's variable-length encoding: 7 bits for each byte, most significant first, with 1 added
// for each byte that follows.
func (d *decoder) varint() uint64 {
	var n uint64
	for {
		b := d.bytes(1)
		if b == nil {
			return 0
		}
		n |= uint64(b[0] & 0x7f)
		if b[0]&0x80 == 0 {
			return n
		}
		if n >= 1<<56 {
			d.data, d.failed = nil, true
		}
		n = (n + 1) << 7
	}
}

func (d *decoder) text() string { return string(d.bytes(d.varint())) }

func (d *decoder) hash(size int) string { return hex.EncodeToString(d.bytes(uint64(size))) }

func appendVarint(out []byte, n uint64) []byte {
	var buf [10]byte
	i := len(buf) - 1
	buf[i] = byte(n & 0x7f)
	for n >>= 7; n > 0; n >>= 7 {
		n--
		i--
		buf[i] = 0x80 | byte(n&0x7f)
	}
	return append(out, buf[i:]...)
}

func appendText(out []byte, s string) []byte { return append(appendVarint(out, uint64(len(s))), s...) }

func appendHash(out []byte, hash string, hashSize int) ([]byte, error) {
	if len(hash) != 2*hashSize {
		return nil, fmt.Errorf("%.80q is not a hash", hash)
	}
	return hex.AppendDecode(out, []byte(hash))
}

func uint24(b []byte) int { return int(b[0])<<16 | int(b[1])<<8 | int(b[2]) }

func appendUint24(out []byte, n int) []byte { return append(out, byte(n>>16), byte(n>>8), byte(n)) }

// appendHeader appends a table header. It uses version 1 for SHA-1, and otherwise version 2, which names the hash
// algorithm.
func appendHeader(out []byte, hashSize int, firstIndex, lastIndex uint64) []byte {
	version, hashName := byte(1), ""
	if hashSize != sha1.Size {
		version, hashName = 2, "s256"
	}
	out = appendUint24(append(append(out, magic...), version), blockSize)
	out = binary.BigEndian.AppendUint64(out, firstIndex)
	out = binary.BigEndian.AppendUint64(out, lastIndex)
	return append(out, hashName...)
}

// logLine reads the value of a log record, and formats it as a line of a reflog file. It returns "" for the record that
// marks an empty reflog.
//
// The specification says that the time zone is in minutes, but git stores the number that it prints: 230 for +0230.
func (d *decoder) logLine(hashSize int) string {
	before, after := d.hash(hashSize), d.hash(hashSize)
	name := d.text()
	email := d.text()
	seconds := d.varint()
	zone := d.bytes(2)
	message := strings.TrimSuffix(d.text(), "\n")
	if d.failed || strings.Trim(before+after, "0") == "" {
		return ""
	}
	line := fmt.Sprintf("%s %s %s <%s> %d %+05d", before, after, blankOut(name, "<>\t\n\x00"), blankOut(email, "<>\t\n\x00"),
		seconds, int16(binary.BigEndian.Uint16(zone)))
	if message == "" {
		return line
	}
	return line + "\t" + blankOut(message, "\n\x00")
}

// blankOut replaces each of the separators in a field with a space.
func blankOut(field, separators string) string {
	for i := range len(separators) {
		field = strings.ReplaceAll(field, separators[i:i+1], " ")
	}
	return field
}

// encodeLogLine is the inverse of logLine. Like git, it truncates a message to half a block.
func encodeLogLine(line string, hashSize int) ([]byte, error) {
	if line == "" {
		// The name, the address, the time, the zone and the message are all empty.
		return make([]byte, 2*hashSize+6), nil
	}
	head, message, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
	before, rest, _ := strings.Cut(head, " ")
	after, rest, _ := strings.Cut(rest, " ")
	name, rest, _ := strings.Cut(rest, "<")
	email, rest, _ := strings.Cut(rest, "> ")
	secondsText, zoneText, _ := strings.Cut(rest, " ")

	seconds, secondsErr := strconv.ParseUint(secondsText, 10, 63)
	zone, zoneErr := strconv.ParseInt(zoneText, 10, 16)
	out, beforeErr := appendHash(nil, before, hashSize)
	out, afterErr := appendHash(out, after, hashSize)
	if errors.Join(secondsErr, zoneErr, beforeErr, afterErr) != nil || strings.ContainsAny(head+message, "\n\x00") {
		return nil, fmt.Errorf("%.200q is not a line of a reflog", line)
	}
	out = appendText(appendText(out, strings.TrimSuffix(name, " ")), email)
	out = binary.BigEndian.AppendUint16(appendVarint(out, seconds), uint16(zone))
	return appendText(out, message[:min(len(message), blockSize/2)]+"\n"), nil
}
