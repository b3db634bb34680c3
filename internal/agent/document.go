package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

var errDamaged = errors.New("not a JSON object")

// A document is a JSON object that may have comments. It is edited by splicing,
// so that whatever is not seeded stays byte for byte as it was.
type document struct {
	text []byte
	// bare is text with its comments turned to spaces: plain JSON, at the same offsets.
	bare []byte
}

// A span is the place of one value in a document.
type span struct{ start, end int }

func emptyDocument() document { return document{[]byte("{}\n"), []byte("{}\n")} }

func parseDocument(text []byte) (document, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return emptyDocument(), nil
	}
	bare := blankComments(text)
	if !json.Valid(bare) || bytes.TrimSpace(bare)[0] != '{' {
		return document{}, errDamaged
	}
	return document{text, bare}, nil
}

func blankComments(text []byte) []byte {
	bare := bytes.Clone(text)
	blank := func(from, to int) { copy(bare[from:to], bytes.Repeat([]byte(" "), to-from)) }
	if bom := "\ufeff"; bytes.HasPrefix(bare, []byte(bom)) {
		blank(0, len(bom))
	}
	quoted := false
	for i := 0; i < len(bare); i++ {
		switch rest := bare[i:]; {
		case quoted && rest[0] == '\\':
			i++
		case rest[0] == '"':
			quoted = !quoted
		case quoted:
		case bytes.HasPrefix(rest, []byte("//")):
			line, _, _ := bytes.Cut(rest, []byte("\n"))
			blank(i, i+len(line))
		case bytes.HasPrefix(rest, []byte("/*")):
			body, _, closed := bytes.Cut(rest[2:], []byte("*/"))
			if !closed {
				return bare
			}
			blank(i, i+len(body)+len("/**/"))
		}
	}
	return bare
}

// seed adds s unless the document has a value in its way, and reports whether the document now holds s.
func (d *document) seed(s seed) bool {
	at := span{bytes.IndexByte(d.bare, '{'), bytes.LastIndexByte(d.bare, '}') + 1}
	for i, name := range s.at {
		if d.bare[at.start] != '{' {
			return false
		}
		child, found := d.field(at, name)
		if !found {
			value := s.value
			if s.how == member {
				value = "[" + value + "]"
			}
			for _, inner := range slices.Backward(s.at[i+1:]) {
				value = "{" + quote(inner) + ": " + value + "}"
			}
			d.prepend(at, quote(name)+": "+value)
			return true
		}
		at = child
	}
	old := d.bare[at.start:at.end]
	switch {
	case s.how == overFalse && string(old) == "false":
		d.splice(at, s.value)
	case s.how == member && old[0] == '[':
		if !bytes.Contains(old, []byte(s.value)) {
			d.prepend(at, s.value)
		}
	default:
		return string(old) == s.value
	}
	return true
}

// field finds a name in an object. Of two with that name it takes the last, as JavaScript does.
func (d *document) field(object span, name string) (at span, found bool) {
	dec := json.NewDecoder(bytes.NewReader(d.bare[object.start:object.end]))
	_, _ = dec.Token() // bare is valid, so this is the brace
	var value json.RawMessage
	for dec.More() {
		token, err := dec.Token()
		if err != nil || dec.Decode(&value) != nil {
			break
		}
		if token == name {
			end := object.start + int(dec.InputOffset())
			at, found = span{end - len(value), end}, true
		}
	}
	return at, found
}

// prepend makes entry the first of an object or a list.
func (d *document) prepend(container span, entry string) {
	if len(bytes.TrimSpace(d.bare[container.start+1:container.end-1])) > 0 {
		entry += ","
	}
	// Where the entries have a line each, the new one is indented like the first.
	inside := d.text[container.start+1:]
	indent := inside[:len(inside)-len(bytes.TrimLeft(inside, " \t\r\n"))]
	d.splice(span{container.start + 1, container.start + 1}, string(indent)+entry)
}

func (d *document) splice(at span, with string) {
	d.text = slices.Concat(d.text[:at.start], []byte(with), d.text[at.end:])
	d.bare = slices.Concat(d.bare[:at.start], []byte(with), d.bare[at.end:])
}
