package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

var errDamaged = errors.New("not a JSON object")

// A document is a JSON object that may have comments. It is edited by splicing text in, so that everything else stays
// byte for byte as it was.
type document struct {
	text []byte
	// plain is text with its comments replaced by spaces, so it is valid JSON with the same offsets.
	plain []byte
}

// A span is the range of bytes of one value in a document.
type span struct{ start, end int }

func emptyDocument() document { return document{[]byte("{}\n"), []byte("{}\n")} }

// parseDocument fails with errDamaged unless text is a JSON object. An empty text is an empty object.
func parseDocument(text []byte) (document, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return emptyDocument(), nil
	}
	plain := blankComments(text)
	if !json.Valid(plain) || bytes.TrimSpace(plain)[0] != '{' {
		return document{}, errDamaged
	}
	return document{text, plain}, nil
}

// blankComments replaces comments and a byte order mark with spaces. The text is not decoded with package charset,
// because its bytes are written back.
func blankComments(text []byte) []byte {
	plain := bytes.Clone(text)
	blank := func(from, to int) { copy(plain[from:to], bytes.Repeat([]byte(" "), to-from)) }
	if bom := "\ufeff"; bytes.HasPrefix(plain, []byte(bom)) {
		blank(0, len(bom))
	}
	quoted := false
	for i := 0; i < len(plain); i++ {
		switch rest := plain[i:]; {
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
				return plain
			}
			blank(i, i+len(body)+len("/**/"))
		}
	}
	return plain
}

// applySeed adds the seed's value unless the document already has another value there.
func (d *document) applySeed(wanted seed) {
	at := span{bytes.IndexByte(d.plain, '{'), bytes.LastIndexByte(d.plain, '}') + 1}
	for i, name := range wanted.keyPath {
		if d.plain[at.start] != '{' {
			return
		}
		child, found := d.findField(at, name)
		if !found {
			value := wanted.value
			if wanted.mode == addToList {
				value = "[" + value + "]"
			}
			for _, inner := range slices.Backward(wanted.keyPath[i+1:]) {
				value = "{" + quote(inner) + ": " + value + "}"
			}
			d.prepend(at, quote(name)+": "+value)
			return
		}
		at = child
	}
	old := d.plain[at.start:at.end]
	switch {
	case wanted.mode == replaceAny, wanted.mode == replaceFalse && string(old) == "false":
		d.splice(at, wanted.value)
	case wanted.mode == addToList && old[0] == '[':
		if !bytes.Contains(old, []byte(wanted.value)) {
			d.prepend(at, wanted.value)
		}
	}
}

// findField returns the value of a field of an object. If the name appears twice it takes the last, as JavaScript does.
func (d *document) findField(object span, name string) (at span, found bool) {
	dec := json.NewDecoder(bytes.NewReader(d.plain[object.start:object.end]))
	_, _ = dec.Token() // plain is valid, so this is the brace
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

// prepend inserts entry as the first element of an object or an array.
func (d *document) prepend(container span, entry string) {
	if len(bytes.TrimSpace(d.plain[container.start+1:container.end-1])) > 0 {
		entry += ","
	}
	// If each entry is on its own line, the new one is indented like the first.
	inside := d.text[container.start+1:]
	indent := inside[:len(inside)-len(bytes.TrimLeft(inside, " \t\r\n"))]
	d.splice(span{container.start + 1, container.start + 1}, string(indent)+entry)
}

func (d *document) splice(at span, with string) {
	d.text = slices.Concat(d.text[:at.start], []byte(with), d.text[at.end:])
	d.plain = slices.Concat(d.plain[:at.start], []byte(with), d.plain[at.end:])
}
