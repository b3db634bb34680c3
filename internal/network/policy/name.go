package policy

import (
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// The limits of the DNS.
const (
	maxName  = 253
	maxLabel = 63
)

// ParseName validates an ASCII host name, as sent on the network. It returns the canonical form that is used for
// comparing and dialing: lower case, with no trailing dot.
func ParseName(text string) (string, error) {
	text = strings.TrimSuffix(text, ".")
	if text == "" {
		return "", errors.New("the name is empty")
	}
	if len(text) > maxName {
		return "", errors.New("the name is longer than 253 characters")
	}
	for label := range strings.SplitSeq(text, ".") {
		if label == "" || len(label) > maxLabel {
			return "", errors.New("each part of a name has 1 to 63 characters")
		}
		if strings.ContainsFunc(label, notInName) {
			return "", errors.New("a name has only letters, digits, hyphens and underscores")
		}
	}
	text = strings.ToLower(text)
	if isNumericLabel(text[strings.LastIndexByte(text, '.')+1:]) {
		return "", errors.New("it is neither a name nor an address in the usual form")
	}
	return text, nil
}

func notInName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// isNumericLabel reports whether inet_aton would read label as a number, as in 0x7f.1 or 2130706433.
func isNumericLabel(label string) bool {
	if digits, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// ParseTypedName is like ParseName, for a name that a person typed, which may be in Unicode.
func ParseTypedName(text string) (string, error) {
	if strings.Contains(text, "*") {
		return "", errors.New("a * can only stand for the whole start of a name")
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := idna.Lookup.ToASCII(text)
		if err != nil || !utf8.ValidString(text) {
			return "", errors.New("it is not a valid international name")
		}
		text = ascii
	}
	return ParseName(text)
}
