package store

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Path is a file path in a document. JSON would corrupt a path that is not UTF-8, so such a path is stored as a
// quoted Go string. So is a path that starts with a quote.
type Path string

func (p Path) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(p)) && !strings.HasPrefix(string(p), `"`) {
		return []byte(p), nil
	}
	return []byte(strconv.Quote(string(p))), nil
}

func (p *Path) UnmarshalText(text []byte) (err error) {
	path := string(text)
	if strings.HasPrefix(path, `"`) {
		path, err = strconv.Unquote(path)
	}
	*p = Path(path)
	return err
}
