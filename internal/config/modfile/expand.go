package modfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// IsVariable reports whether name is a valid name for an environment variable.
func IsVariable(name string) bool { return name != "" && variableLength(name) == len(name) }

// variableLength returns the length of the variable name at the start of text.
func variableLength(text string) int {
	for i, c := range text {
		isLetter := c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')
		isLaterDigit := i > 0 && c >= '0' && c <= '9'
		if !isLetter && !isLaterDigit {
			return i
		}
	}
	return len(text)
}

// Expand replaces ${X}, ${X:-default}, ${X-default}, ${X:?why} and ${X?why} as a shell does. A $ that no brace follows
// is literal. Expand calls lookup for every variable, even in a default that is not used.
func Expand(value string, lookup func(name string) (string, bool)) (string, error) {
	expanded, _, err := expand(value, lookup, 0)
	return expanded, err
}

// ErrUnset is wrapped by the error for a required variable that is not set.
var ErrUnset = errors.New("is not set")

// expand expands text to its end or, if depth is not zero, to the brace that closes the enclosing ${. It returns the
// text after that brace in rest. After ErrUnset it keeps parsing, because the enclosing expression may not use the
// value.
func expand(text string, lookup func(string) (string, bool), depth int) (expanded, rest string, err error) {
	malformed := func() (string, string, error) {
		return "", "", msg.WithHint(errors.New("a ${...} in the value is malformed"), "write ${NAME}, ${NAME:-default} or ${NAME:?why}")
	}
	var b strings.Builder
	var unset error
	for text != "" {
		if text[0] == '}' && depth > 0 {
			return b.String(), text[1:], unset
		}
		if !strings.HasPrefix(text, "${") {
			b.WriteByte(text[0])
			text = text[1:]
			continue
		}
		name := text[2 : 2+variableLength(text[2:])]
		after, colon := strings.CutPrefix(text[2+len(name):], ":")
		if name == "" || after == "" || depth == maxDepth {
			return malformed()
		}
		operator := after[0]
		hasOperand := operator == '-' || operator == '?'
		if !hasOperand && (operator != '}' || colon) {
			return malformed()
		}
		text = after[1:]
		value, set := lookup(name)
		var operand string
		var operandErr error
		if hasOperand {
			operand, text, operandErr = expand(text, lookup, depth+1)
			if operandErr != nil && !errors.Is(operandErr, ErrUnset) {
				return "", "", operandErr
			}
		}
		switch {
		case set && (value != "" || !colon):
			b.WriteString(value)
		case operator == '?':
			unset = cmp.Or(unset, msg.WithHint(fmt.Errorf("%s %w", name, ErrUnset), cmp.Or(operand, "export "+name+" first")))
		default:
			b.WriteString(operand)
			unset = cmp.Or(unset, operandErr)
		}
	}
	if depth > 0 {
		return malformed()
	}
	return b.String(), "", unset
}
