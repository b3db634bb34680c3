package msg

import "errors"

type hintedError struct {
	error
	hint string
}

func (h hintedError) Unwrap() error { return h.error }

// WithHint attaches a hint to err. A hint is one line that tells the user what to do next.
func WithHint(err error, hint string) error {
	return hintedError{err, hint}
}

// Hint returns the outermost hint in err's chain, or "" if there is none.
func Hint(err error) string {
	h, _ := errors.AsType[hintedError](err)
	return h.hint
}
