package modfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// IsVariable reports whether name can be that of an environment variable.
func IsVariable(name string) bool { return name != "" && variableLength(name) == len(name) }

func variableLength(s string) int {
	for i, c := range s {
		if c != '_' && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (i == 0 || c < '0' || c > '9') {
			return i
		}
	}
	return len(s)
}

// Expand replaces ${X}, ${X:-default}, ${X-default}, ${X:?why} and ${X?why} as a shell does.
// A $ with no brace after it is itself. It calls lookup for every variable, also in a default that is not needed.
func Expand(value string, lookup func(name string) (string, bool)) (string, error) {
	expanded, _, err := expand(value, lookup, 0)
	return expanded, err
}

// ErrUnset marks a variable that a value requires, and that is not there.
var ErrUnset = errors.New("is not set")

// expand reads to the end, or inside a ${ to its closing brace, and returns what follows.
func expand(s string, lookup func(string) (string, bool), depth int) (expanded, rest string, err error) {
	malformed := func() (string, string, error) {
		return "", "", msg.WithHint(errors.New("a ${...} in the value is malformed"), "write ${NAME}, ${NAME:-default} or ${NAME:?why}")
	}
	var b strings.Builder
	var unset error
	for s != "" {
		if s[0] == '}' && depth > 0 {
			return b.String(), s[1:], unset
		} else if !strings.HasPrefix(s, "${") {
			b.WriteByte(s[0])
			s = s[1:]
			continue
		}
		name := s[2 : 2+variableLength(s[2:])]
		after, colon := strings.CutPrefix(s[2+len(name):], ":")
		if name == "" || after == "" || depth == maxDepth || !strings.Contains("}-?", after[:1]) || colon && after[0] == '}' {
			return malformed()
		}
		value, set := lookup(name)
		operand, operator := "", after[0]
		if s, err = after[1:], nil; operator != '}' {
			if operand, s, err = expand(s, lookup, depth+1); err != nil && !errors.Is(err, ErrUnset) {
				return "", "", err
			}
		}
		switch {
		case set && (value != "" || !colon):
			b.WriteString(value)
		case operator == '?':
			unset = cmp.Or(unset, msg.WithHint(fmt.Errorf("%s %w", name, ErrUnset), cmp.Or(operand, "export "+name+" first")))
		default:
			b.WriteString(operand)
			unset = cmp.Or(unset, err)
		}
	}
	if depth > 0 {
		return malformed()
	}
	return b.String(), "", unset
}
