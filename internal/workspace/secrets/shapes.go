package secrets

import (
	"bytes"
	"strings"
)

// minAssigned is the length of the shortest value that is taken for a secret because of the name before it.
const minAssigned = 16

// isValueByte reports whether c can be part of a token, in either of the alphabets of base64.
func isValueByte(c byte) bool { return isTokenByte(c) || c == '+' || c == '/' }

// findShapes returns the secrets in text that are known by their shape. Like holdsToken, it skips most bytes of
// ordinary text.
func findShapes(text []byte) (spans []span) {
	for start := 0; start+minAssigned <= len(text); {
		i := start + minAssigned - 1
		for i >= start && isValueByte(text[i]) {
			i--
		}
		if i >= start {
			start = i + 1
			continue
		}
		end := start + prefixLen(text[start:], isValueByte)
		for at := start; at+minAssigned <= end; at++ {
			if at > start && isTokenByte(text[at-1]) && !followsEscape(text, at) {
				continue
			}
			if length := shapeLength(text, at); length > 0 {
				spans = append(spans, span{at, at + length})
			}
		}
		start = end + 1
	}
	return spans
}

// followsEscape reports whether text[at] comes right after an escape such as \n or a terminal's colour code. Both end
// in a letter, and so hide the start of a word.
func followsEscape(text []byte, at int) bool {
	if at < 2 {
		return false
	}
	isColour := text[at-1] == 'm' && isDigit(text[at-2]) || text[at-1] == 'K' && text[at-2] == '['
	return text[at-2] == '\\' || isColour || at >= 6 && text[at-6] == '\\' && text[at-5] == 'u'
}

// shapeLength returns the length of the secret that starts at text[at] and is known by its shape, or 0.
func shapeLength(text []byte, at int) int {
	// The limits keep the time linear in a long run of base64.
	const maxWord, maxSecret = 256, 16 << 10
	rest := text[at:min(len(text), at+maxSecret)]
	word := rest[:prefixLen(rest[:min(len(rest), maxWord)], isTokenByte)]
	if len(word) >= minToken && isToken(word) {
		return prefixLen(rest, isTokenByte)
	}
	if bytes.HasPrefix(word, []byte("eyJ")) {
		if length := webTokenLength(rest); length > 0 {
			return length
		}
	}
	name := nameBefore(text, at)
	if name == "" || !isSecretName(name) {
		return 0
	}
	value := rest[:prefixLen(rest, isValueByte)]
	if len(value) < minAssigned || !looksGenerated(string(value)) {
		return 0
	}
	return len(value)
}

// webTokenLength returns the length of the signed JSON web token that text starts with, or 0.
func webTokenLength(text []byte) int {
	token := text[:prefixLen(text, func(c byte) bool { return isTokenByte(c) || c == '.' })]
	token = bytes.TrimRight(token, ".")
	if !bytes.Contains(token, []byte(".eyJ")) || bytes.Count(token, []byte(".")) < 2 {
		return 0
	}
	return len(token)
}

// nameBefore returns the name to which the value at text[at] is assigned, as in NAME=, "name": or Bearer, or "".
func nameBefore(text []byte, at int) string {
	const maxName = 64
	before := text[max(0, at-maxName):at]
	if bytes.HasSuffix(before, []byte("Bearer ")) {
		return "Bearer"
	}
	end := len(before)
	skipQuotes := func() {
		for end > 0 && strings.IndexByte(` "'\`, before[end-1]) >= 0 {
			end--
		}
	}
	skipQuotes()
	if end == 0 || before[end-1] != '=' && before[end-1] != ':' {
		return ""
	}
	end--
	skipQuotes()
	start := end
	for start > 0 && isTokenByte(before[start-1]) {
		start--
	}
	return string(before[start:end])
}

// findPrivateKeys returns the private keys in text. A key whose end is missing takes all the rest of text.
func findPrivateKeys(text []byte) (spans []span) {
	const reach, begin = 512, "-----BEGIN "
	for from := 0; ; {
		at := bytes.Index(text[from:], []byte(begin))
		if at < 0 {
			return spans
		}
		at += from
		from = at + len(begin)
		if !holdsPrivateKey(text[at:min(len(text), at+reach)]) {
			continue
		}
		length := bytes.Index(text[at:], []byte("-----END "))
		if length < 0 {
			length = len(text) - at
		}
		from = at + length
		spans = append(spans, span{at, from})
	}
}

// findURLPasswords returns the passwords in text that are written as in postgres://NAME:PASSWORD@HOST.
func findURLPasswords(text []byte) (spans []span) {
	isInLogin := func(c byte) bool { return c > ' ' && strings.IndexByte("/@?\"'`\\<>{}", c) < 0 }
	for from := 0; ; {
		at := bytes.Index(text[from:], []byte("://"))
		if at < 0 {
			return spans
		}
		start := from + at + len("://")
		from = start + prefixLen(text[start:], isInLogin)
		_, password, _ := bytes.Cut(text[start:from], []byte(":"))
		endsLogin := from < len(text) && text[from] == '@'
		if endsLogin && len(password) >= minValue {
			spans = append(spans, span{from - len(password), from})
		}
	}
}
