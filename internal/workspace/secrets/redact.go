package secrets

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
)

// Redacted is the text that a [Redactor] puts in the place of a secret.
const Redacted = "[secret removed by paddock]"

const (
	// minValue is the length of the shortest value that is searched for. A value of only letters needs minWord, since
	// a password such as "postgres" is also a word of ordinary text.
	minValue, minWord = 6, 12
	// minFileLine is the length of the shortest line of a hidden file that is searched for.
	minFileLine = 16
	// filterBits is the size of the hash of a value's first four bytes.
	filterBits = 20
)

// A Redactor removes secrets from running text, such as an agent's transcript. It finds the values that it was given,
// well-known kinds of token, private keys, and generated values that are assigned to a name such as API_KEY.
//
// The zero Redactor is ready for use. Its time grows with the length of the text, and hardly with the number of values.
type Redactor struct {
	// plain holds the values as they are, and escaped as they appear in a JSON string.
	plain, escaped valueSet
}

// AddValue adds the value of a secret.
func (r *Redactor) AddValue(value string) {
	value = strings.TrimSpace(value)
	isWord := prefixLen(value, func(c byte) bool { return isLower(c) || isUpper(c) }) == len(value)
	if len(value) < minValue || isWord && len(value) < minWord {
		return
	}
	r.plain.add(value)
	// A tool's result may itself be JSON, and is then escaped twice.
	once := escapeJSON(value)
	r.escaped.add(once)
	r.escaped.add(escapeJSON(once))
}

// AddVariable adds an environment variable, if its name marks it as a secret or its value is a URL with a credential.
func (r *Redactor) AddVariable(name, value string) {
	isPath := strings.HasPrefix(value, "/") && !looksGenerated(value) || name == "PWD" || name == "OLDPWD"
	if isPath || !isSecretName(name) && !strings.Contains(value, "://") {
		return
	}
	shown := scrubVariable(name, value, marker)
	if shown != value {
		r.AddValue(name + "=" + value)
		r.addHiddenPart(value, shown)
	}
}

// AddFile adds the secrets of a file that a sandbox does not see as it is. If hidden is set, or the file's format is
// not understood, every line that is long enough counts as a secret too.
func (r *Redactor) AddFile(path string, data []byte, hidden bool) {
	standIn := func(string) string { return marker() }
	doc, understood := parse(path, data, standIn)
	if doc == nil {
		return
	}
	if hidden || !understood {
		r.addLines(doc.text)
	}
	// Many other files, such as .envrc and secrets.yaml, assign values much as a dotenv file does.
	if !understood {
		doc, _ = parse(".env", data, standIn)
	}
	for _, f := range doc.fields {
		isGuess := !understood && !isSecretName(f.key)
		if !f.isSecret() || isGuess {
			continue
		}
		r.addHiddenPart(f.value, f.shownValue)
		// A value that is too short to search for is still found together with its name.
		lineStart := strings.LastIndexAny(doc.text[:f.start], "\r\n") + 1
		if at := strings.LastIndex(doc.text[lineStart:f.start], f.key); at >= 0 {
			r.AddValue(doc.text[lineStart+at : f.end])
		}
	}
}

// marker stands for a secret in a scrubbed value. No file that is understood holds it.
func marker() string { return "\x01" }

// addHiddenPart adds what scrubbing took out of a value, such as the password of a URL.
func (r *Redactor) addHiddenPart(value, shown string) {
	r.AddValue(value)
	r.addLines(value)
	if first := strings.Index(shown, marker()); first >= 0 {
		last := strings.LastIndex(shown, marker())
		r.AddValue(strings.TrimSuffix(strings.TrimPrefix(value, shown[:first]), shown[last+1:]))
	}
}

// addLines adds each line by itself, because agents show a file with a number before each line.
func (r *Redactor) addLines(text string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimSpace(line)
		isWholeFile := line == strings.TrimSpace(text)
		if len(line) >= minFileLine || isWholeFile {
			r.AddValue(line)
		}
	}
}

// escapeJSON returns text as it appears between the quotes of a JSON string.
func escapeJSON(text string) string {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // A string cannot fail.
	return string(quoted.Bytes()[1 : quoted.Len()-len("\"\n")])
}

// Text returns plain text without its secrets.
func (r *Redactor) Text(text []byte) []byte {
	return appendRedacted(make([]byte, 0, len(text)), text, &r.plain, false)
}

// JSON returns a JSON document, or lines of them, without its secrets. It changes only the content of strings, so valid
// JSON stays valid. It leaves the value of "cwd" alone, by which an agent finds the conversations of a directory.
func (r *Redactor) JSON(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for line := range bytes.Lines(text) {
		// The pieces between the quotes are, in turn, outside a string and inside one.
		for inString := false; len(line) > 0; inString = !inString {
			end := nextQuote(line)
			switch {
			case end < minValue, bytes.HasSuffix(out, []byte(`"cwd":"`)):
				out = append(out, line[:end]...)
			case inString:
				out = appendRedacted(out, line[:end], &r.escaped, true)
			default:
				out = appendOutsideString(out, line[:end], &r.escaped)
			}
			next := min(end+1, len(line))
			out = append(out, line[end:next]...)
			line = line[next:]
		}
	}
	return out
}

// appendOutsideString appends what lies between two strings. That is searched only if it holds more than the numbers,
// keywords and punctuation of JSON, as a damaged line may.
func appendOutsideString(out, piece []byte, values *valueSet) []byte {
	if len(bytes.Trim(piece, "{}[],: \t\r\n0123456789+-.Etruefalsn")) == 0 {
		return append(out, piece...)
	}
	return appendRedacted(out, piece, values, false)
}

// nextQuote returns the index of the first quote that is not escaped, or the length of text.
func nextQuote(text []byte) int {
	for from := 0; ; {
		at := bytes.IndexByte(text[from:], '"')
		if at < 0 {
			return len(text)
		}
		at += from
		if !isEscapedAt(text, at) {
			return at
		}
		from = at + 1
	}
}

// isEscapedAt reports whether text[at] follows an odd number of backslashes.
func isEscapedAt(text []byte, at int) bool {
	backslashes := 0
	for backslashes < at && text[at-backslashes-1] == '\\' {
		backslashes++
	}
	return backslashes%2 == 1
}

// splitsEscape reports whether text[at] is in the middle of an escape sequence of a JSON string.
func splitsEscape(text []byte, at int) bool {
	for u := max(0, at-len("0000")); u < at; u++ {
		if text[u] == 'u' && isEscapedAt(text, u) {
			return true
		}
	}
	return isEscapedAt(text, at)
}

// A span is where a secret is in a text.
type span struct{ start, end int }

// appendRedacted appends text to out, without its secrets. If inJSON is set, text is the content of a JSON string, and
// no escape sequence in it is split.
func appendRedacted(out, text []byte, values *valueSet, inJSON bool) []byte {
	spans := slices.Concat(values.find(text), findShapes(text), findPrivateKeys(text), findURLPasswords(text))
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	done := 0
	for _, s := range spans {
		if inJSON && splitsEscape(text, s.start) {
			continue
		}
		// Secrets that overlap get one mark.
		if s.start >= done {
			out = append(append(out, text[done:s.start]...), Redacted...)
		}
		done = max(done, s.end)
	}
	return append(out, text[done:]...)
}

// A valueSet finds many values in a text in one pass. A value's start is its first four bytes.
type valueSet struct {
	values map[string]bool
	// lengths lists the different lengths of the values with each start.
	lengths map[uint32][]int
	// filter has a bit for the hash of each start, so that most positions cost no look-up in a map.
	filter []uint64
}

func hashStart(start uint32) uint32 { return start * 0x9e3779b1 >> (32 - filterBits) }

func (s *valueSet) add(value string) {
	if s.values == nil {
		*s = valueSet{values: map[string]bool{}, lengths: map[uint32][]int{}, filter: make([]uint64, 1<<filterBits/64)}
	}
	s.values[value] = true
	start := binary.LittleEndian.Uint32([]byte(value[:4]))
	if !slices.Contains(s.lengths[start], len(value)) {
		s.lengths[start] = append(s.lengths[start], len(value))
	}
	hash := hashStart(start)
	s.filter[hash/64] |= 1 << (hash % 64)
}

// find returns each place in text that holds one of the values.
func (s *valueSet) find(text []byte) (spans []span) {
	if s.filter == nil {
		return nil
	}
	for at := 0; at+minValue <= len(text); at++ {
		start := binary.LittleEndian.Uint32(text[at:])
		hash := hashStart(start)
		if s.filter[hash/64]&(1<<(hash%64)) == 0 {
			continue
		}
		for _, length := range s.lengths[start] {
			if at+length <= len(text) && s.values[string(text[at:at+length])] {
				spans = append(spans, span{at, at + length})
			}
		}
	}
	return spans
}
