// Package charset turns a file that a person has saved into UTF-8 text. Some editors put a byte order mark first,
// and Windows PowerShell writes UTF-16.
package charset

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decoder reads UTF-8 or UTF-16 by the mark, and drops that. Bytes with no mark pass unchanged.
func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// Decode returns the text of a file.
func Decode(data []byte) string {
	text, _, _ := transform.Bytes(decoder(), data) // what cannot be decoded becomes U+FFFD, and is no error
	return string(text)
}

// NewReader is Decode for a file that is read piece by piece.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }
