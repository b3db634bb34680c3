//go:build !linux

package docker

import "errors"

func runGuest(func(*report) error, bool) error { return errors.New("the guest runs only on Linux") }
