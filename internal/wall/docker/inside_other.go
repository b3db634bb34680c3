//go:build !linux

package docker

import "errors"

func inhabit(string, string, bool) error { return errors.New("the guest runs only on Linux") }
