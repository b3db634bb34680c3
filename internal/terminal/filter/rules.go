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
func (f *Filter) allowsSequence(sequence []byte) bool {
	const reportDisplay, reportIcon, pushTitle, popTitle = 7, 20, 22, 23
	if f.depth > 0 {
		return isSilentSequence(sequence)
	}
	if sequence[1] != '[' {
		// The first leaves UTF-8, after which ordinary text can hold controls. The second asks for replies with no ESC, or
		// makes rxvt type a line.
		return sequence[1] != '%' && sequence[len(sequence)-1] != 'G'
	}
	parameters := sequence[2 : len(sequence)-1]
	switch sequence[len(sequence)-1] {
	case 'i': // This sends what follows to a printer, or through a multiplexer.
		return false
	case 'p': // With a quote, this asks for replies with no ESC too.
		return !bytes.HasSuffix(parameters, []byte(`"`))
	case 'n': // rxvt types the name of its display.
		return numbers(parameters)[0] != reportDisplay
	case 't': // The reports of the icon and the title are text of the program's choice.
		first := numbers(parameters)[0]
		return first < reportIcon || first == pushTitle || first == popTitle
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

// allowsString judges the content of a control string, whose kind is the byte after its ESC.
//
// Of the device control strings, only images and two queries pass. Others define keys, store macros that would run
// unfiltered, or start a protocol in which the terminal types commands.
func (f *Filter) allowsString(kind byte, content []byte) bool {
	switch {
	case f.depth > 0 && !isSilentString(kind, content):
		return false
	case kind == ']':
		return f.allowsCommand(content)
	case kind == 'P':
		return isSixel(content) || isSettingsQuery(content)
	case kind == '_':
		// Any other medium of kitty's images names a file on the user's machine, which the terminal reads or deletes.
		medium := imageOption(content, "t")
		return medium == "" || medium == "d"
	}
	return true
}

func isSixel(content []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(content, digits+";"), []byte("q"))
}

// isSettingsQuery reports whether a device control string asks for a setting or for capabilities. Some terminals repeat
// the question in their reply, so it must be too short, or too plain, to spell anything.
func isSettingsQuery(content []byte) bool {
	const maxSettingName = 3
	if name, found := bytes.CutPrefix(content, []byte("$q")); found {
		return len(name) <= maxSettingName
	}
	names, found := bytes.CutPrefix(content, []byte("+q"))
	return found && consistsOf(names, digits+"abcdefABCDEF;")
}

// imageOption returns the value of an option in a packet of kitty's graphics protocol, or "". The last one counts.
func imageOption(packet []byte, name string) (value string) {
	options, _, _ := bytes.Cut(bytes.TrimPrefix(packet, []byte("G")), []byte(";"))
	for option := range bytes.SplitSeq(options, []byte(",")) {
		if rest, found := bytes.CutPrefix(option, []byte(name+"=")); found {
			value = string(rest)
		}
	}
	return value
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

func consistsOf(text []byte, characters string) bool { return len(bytes.Trim(text, characters)) == 0 }
