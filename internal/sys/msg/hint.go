package msg

import "errors"

type hinted struct {
	error
	next string
}

func (h hinted) Unwrap() error { return h.error }

// WithHint returns err together with the next step, which is one line.
func WithHint(err error, next string) error {
	return hinted{err, next}
}

// Hint returns the outermost next step in err's chain, or "" if it has none.
func Hint(err error) string {
	h, _ := errors.AsType[hinted](err)
	return h.next
}
