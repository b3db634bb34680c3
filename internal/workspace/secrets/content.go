package secrets

import (
	"bytes"
	"strings"
)

// MaxSniff is the size of the largest file that is worth giving to [InContent].
const MaxSniff = 64 << 10

// InContent reports whether data holds a private key, or a well-known kind of token.
// It passes over code that only names their markers, and over the placeholders of documentation.
func InContent(data []byte) bool {
	return holdsToken(data) || holdsPrivateKey(data)
}

// holdsPrivateKey looks for the header of a key with a line of base64 soon after it.
func holdsPrivateKey(data []byte) bool {
	// An encrypted key has a few lines of parameters before its first line.
	const reach = 256
	for _, header := range [...]string{"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "Private-Lines: "} {
		for rest := data; ; {
			at := bytes.Index(rest, []byte(header))
			if at < 0 {
				break
			}
			// The line that ends a key has the same words as its header.
			isEnd := bytes.Contains(rest[max(0, at-len("-END ENCRYPTED ")):at], []byte("-END "))
			rest = rest[at+len(header):]
			if !isEnd && holdsKeyLine(rest[:min(reach, len(rest))]) {
				return true
			}
		}
	}
	return false
}

// holdsKeyLine reports whether text has a run of random base64 that is long enough to be a line of a key.
func holdsKeyLine(text []byte) bool {
	const minLine = 40
	for len(text) >= minLine {
		length := prefixLen(text, isBase64)
		if length >= minLine && looksRandom(text[:length]) {
			return true
		}
		text = text[min(length+1, len(text)):]
	}
	return false
}

// minToken is the length of the shortest token, an AWS key ID.
const minToken = 20

// holdsToken checks each word that is long enough. It reads a window of minToken bytes from its end,
// so in ordinary text it skips most bytes.
func holdsToken(data []byte) bool {
	for start := 0; start+minToken <= len(data); {
		i := start + minToken - 1
		for i >= start && isTokenByte(data[i]) {
			i--
		}
		if i >= start {
			start = i + 1 // No token can contain the byte at i, so the next window starts after it.
			continue
		}
		end := start + prefixLen(data[start:], isTokenByte)
		if isToken(data[start:end]) {
			return true
		}
		start = end + 1
	}
	return false
}

// A tokenShape describes a family of tokens: its space-separated prefixes, and the least number of bytes after a prefix.
type tokenShape struct {
	prefixes string
	minBody  int
}

// shapeFor returns the family of tokens that start with the given byte. It has no prefixes if there is none.
func shapeFor(first byte) tokenShape {
	switch first {
	case 'g': // GitHub, GitLab, Groq, Grafana
		return tokenShape{"ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- glptt- gsk_ glsa_", 20}
	case 's': // Anthropic, OpenAI, Stripe, Shopify, Supabase, Sentry
		return tokenShape{"sk- sk_live_ shpat_ shpss_ sbp_ sb_secret_ sntrys_ sntryu_", 24}
	case 'x': // Slack, xAI
		return tokenShape{"xoxb- xoxp- xoxa- xoxs- xapp- xai-", 30}
	case 'r': // Stripe, RubyGems, Replicate
		return tokenShape{"rk_live_ rubygems_ r8_", 24}
	case 'd': // DigitalOcean, Docker Hub
		return tokenShape{"dop_v1_ doo_v1_ dckr_pat_", 27}
	case 'p': // PyPI, Perplexity, Pulumi
		return tokenShape{"pypi-AgE pplx- pul-", 40}
	case 'n':
		return tokenShape{"npm_ ntn_", 36}
	case 'h':
		return tokenShape{"hf_", 34}
	case 't':
		return tokenShape{"tskey-", 30}
	case 'l':
		return tokenShape{"lin_api_", 40}
	case 'w':
		return tokenShape{"whsec_", 32}
	case 'G':
		return tokenShape{"GOCSPX-", 28}
	case 'A':
		return tokenShape{"AIzaSy AGE-SECRET-KEY-1 ATATT3", 33}
	}
	return tokenShape{}
}

// isToken reports whether a word is an AWS key ID, or has a known prefix followed by a random body.
func isToken(word []byte) bool {
	if bytes.HasPrefix(word, []byte("AKIA")) || bytes.HasPrefix(word, []byte("ASIA")) {
		isBase32 := func(c byte) bool { return isUpper(c) || '2' <= c && c <= '7' }
		return len(word) == minToken && consistsOf(word, isBase32) && looksRandom(word[4:])
	}
	shape := shapeFor(word[0])
	for prefix := range strings.FieldsSeq(shape.prefixes) {
		if len(word) >= len(prefix)+shape.minBody && string(word[:len(prefix)]) == prefix {
			body := word[len(prefix):]
			// An identifier such as npm_config_fetch_retry_mintimeout changes between letters and digits too rarely.
			minChanges := max(4, min(len(body), 60)/5)
			return looksRandom(body) && classChanges(body) >= minChanges
		}
	}
	return false
}

// looksRandom reports whether a word looks randomly generated, unlike a placeholder in documentation.
func looksRandom(word []byte) bool {
	for _, mark := range [...]string{"EXAMPLE", "example", "xxxxx", "XXXXX", "123456", "abcdef", "ABCDEF"} {
		if bytes.Contains(word, []byte(mark)) {
			return false
		}
	}
	var seen [256]bool
	distinct := 0
	for _, c := range word {
		if !seen[c] {
			seen[c] = true
			distinct++
		}
	}
	return distinct >= 8
}

// classChanges counts the places where a digit meets a letter, or a capital follows a small letter.
func classChanges[T string | []byte](word T) (count int) {
	for i := 1; i < len(word); i++ {
		previous, current := word[i-1], word[i]
		if !isAlphanumeric(previous) || !isAlphanumeric(current) {
			continue
		}
		digitMeetsLetter := isDigit(previous) != isDigit(current)
		capitalFollows := isLower(previous) && isUpper(current)
		if digitMeetsLetter || capitalFollows {
			count++
		}
	}
	return count
}

// prefixLen returns the number of leading bytes of text that pass the test.
func prefixLen[T string | []byte](text T, test func(byte) bool) int {
	for i := range len(text) {
		if !test(text[i]) {
			return i
		}
	}
	return len(text)
}

// consistsOf reports whether every byte of text passes the test. It is true for empty text.
func consistsOf[T string | []byte](text T, test func(byte) bool) bool {
	return prefixLen(text, test) == len(text)
}

func isUpperOrUnderscore(c byte) bool { return isUpper(c) || c == '_' }

func isDigit(c byte) bool        { return '0' <= c && c <= '9' }
func isLower(c byte) bool        { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool        { return 'A' <= c && c <= 'Z' }
func isAlphanumeric(c byte) bool { return isLower(c) || isUpper(c) || isDigit(c) }
func isNameByte(c byte) bool     { return isAlphanumeric(c) || c == '_' }
func isTokenByte(c byte) bool    { return isAlphanumeric(c) || c == '_' || c == '-' }
func isBase64(c byte) bool       { return isAlphanumeric(c) || c == '+' || c == '/' }
func isBlank(c byte) bool        { return c == ' ' || c == '\t' }
func isInLine(c byte) bool       { return c != '\n' && c != '\r' }
