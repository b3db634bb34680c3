//go:build !linux

package doctor

import "errors"

func tryNestedNamespaces() error { return errors.ErrUnsupported }
