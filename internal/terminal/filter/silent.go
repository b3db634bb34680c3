package filter

import (
	"bytes"
	"slices"
	"strings"
)

// A multiplexer does not expect its own terminal to answer what it has passed on. It takes such a reply for keys, may
// encode them anew, and delivers them after its own replies. So only what is silent, and gets no reply, may be wrapped.

// isSilentSequence reports whether a sequence only saves, moves or styles the cursor, as programs do around an image.
func isSilentSequence(sequence []byte) bool {
	if sequence[1] != '[' {
		return sequence[1] == '7' || sequence[1] == '8'
	}
	rest := string(bytes.TrimLeft(sequence[2:], digits+";:"))
	return rest == " q" || len(rest) == 1 && strings.Contains("ABCDHmsu", rest)
}

// isSilentString reports whether a control string is an image or a command that gets no reply.
func isSilentString(kind byte, content []byte) bool {
	switch kind {
	case ']':
		return isSilentCommand(content)
	case 'P':
		return isSixel(content)
	case '_':
		// kitty answers for an image that has an ID or a number, unless it is told to be quiet.
		isNamed := imageOption(content, "i") != "" || imageOption(content, "I") != ""
		return !isNamed || imageOption(content, "q") == "2"
	}
	return false
}

// isSilentCommand reports whether an operating system command sets a title, a directory, a link, a mark or the
// clipboard, or shows a notification or an image.
func isSilentCommand(content []byte) bool {
	number, rest, _ := bytes.Cut(content, []byte(";"))
	switch string(number) {
	case "0", "1", "2", "7", "8", "9", "52", "133", "777":
		return true
	case "99":
		metadata, _, _ := bytes.Cut(rest, []byte(";"))
		asks := func(word string) bool { return bytes.Contains(metadata, []byte(word)) }
		return !slices.ContainsFunc([]string{"?", "alive", "report", "c="}, asks)
	case "1337":
		name, _, _ := bytes.Cut(rest, []byte("="))
		return slices.Contains([]string{"Copy", "File", "MultipartFile", "FilePart", "FileEnd", "RequestAttention", "SetUserVar"}, string(name))
	}
	return false
}
