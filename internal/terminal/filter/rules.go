package filter

import (
	"bytes"
	"slices"
	"strconv"
)

const (
	// These are numbers of operating system commands (OSC). Early versions of iTerm2 used that of the font for their own.
	oscFont, oscClipboard, oscITerm, oscKittyClipboard = 50, 52, 1337, 5522

	digits = "0123456789"
	base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" + digits + "+/="
)

// allowsSequence judges a whole escape or control sequence.
func allowsSequence(sequence []byte) bool {
	const reportIcon, reportTitle = 20, 21
	if sequence[1] != '[' {
		// The first leaves UTF-8, after which ordinary text can hold controls. The second asks for replies with no ESC.
		return sequence[1] != '%' && string(sequence) != "\x1b G"
	}
	parameters := sequence[2 : len(sequence)-1]
	switch sequence[len(sequence)-1] {
	case 'i': // This sends what follows to a printer, or through a multiplexer.
		return false
	case 'p': // With a quote, this asks for replies with no ESC too.
		return !bytes.HasSuffix(parameters, []byte(`"`))
	case 't': // A title is text of the program's choice.
		first := numbers(parameters)[0]
		return first != reportIcon && first != reportTitle
	case 'h': // In this mode a program must read the clipboard to get a paste.
		return !slices.Contains(numbers(parameters), oscKittyClipboard)
	}
	return true
}

// numbers parses a sequence's parameters. It returns at least one number.
func numbers(parameters []byte) (all []int) {
	for field := range bytes.SplitSeq(bytes.TrimPrefix(parameters, []byte("?")), []byte(";")) {
		field, _, _ = bytes.Cut(field, []byte(":"))
		n, _ := strconv.Atoi(string(field))
		all = append(all, n)
	}
	return all
}

// allowsCommand judges the content of an operating system command.
func (f *Filter) allowsCommand(content []byte) bool {
	head, rest, _ := bytes.Cut(content, []byte(";"))
	number, err := strconv.ParseUint(string(head), 10, 16)
	if err != nil {
		return false
	}
	switch number {
	case oscClipboard:
		selection, data, _ := bytes.Cut(rest, []byte(";"))
		return consistsOf(selection, "cpqs"+digits) && consistsOf(data, base64) && f.MayWriteClipboard()
	case oscKittyClipboard:
		return isKittyWrite(rest) && f.MayWriteClipboard()
	case oscITerm, oscFont:
		name, _, _ := bytes.Cut(bytes.ToLower(rest[:min(len(rest), maxSequence)]), []byte("="))
		if string(name) == "copy" {
			return f.MayWriteClipboard()
		}
		// CopyToClipboard captures output for as long as the program likes.
		return !bytes.Contains(name, []byte("copy"))
	}
	return true
}

// isKittyWrite reports whether a packet of kitty's clipboard protocol has one type, and that is a part of a write.
func isKittyWrite(packet []byte) bool {
	metadata, _, _ := bytes.Cut(packet, []byte(";"))
	if bytes.Count(metadata, []byte("type")) != 1 {
		return false
	}
	for field := range bytes.SplitSeq(metadata, []byte(":")) {
		switch string(field) {
		case "type=write", "type=wdata", "type=walias":
			return true
		}
	}
	return false
}

// isRemoteControl reports whether a device control string is a command for kitty, which can read the clipboard and type.
func isRemoteControl(content []byte) bool { return bytes.HasPrefix(content, []byte("@kitty")) }

func consistsOf(text []byte, characters string) bool { return len(bytes.Trim(text, characters)) == 0 }
