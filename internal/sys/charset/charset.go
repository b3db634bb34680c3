// Package charset converts a file that a person has saved to UTF-8 text. Some editors start a file with a byte order
// mark, and Windows PowerShell writes UTF-16. Start reading at [Decode].
package charset

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decoder decodes UTF-8 or UTF-16 according to the byte order mark, and drops the mark. Input without a mark passes
// unchanged.
func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// Decode returns the text of a file.
func Decode(data []byte) string {
	text, _, _ := transform.Bytes(decoder(), data) // Invalid input becomes U+FFFD, and is not an error.
	return string(text)
}

// NewReader is like Decode for a file that is read as a stream.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }
