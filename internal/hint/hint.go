// Package hint pairs an error with what the user should do about it.
package hint

import "errors"

type hinted struct {
	error
	next string
}

func (h hinted) Unwrap() error { return h.error }

// With returns err together with the next step, which is one line.
func With(err error, next string) error {
	return hinted{err, next}
}

// Of returns the outermost next step in err's chain, or "" if it has none.
func Of(err error) string {
	h, _ := errors.AsType[hinted](err)
	return h.next
}
