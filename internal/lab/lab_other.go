//go:build !linux

package lab

import (
	"errors"
	"net/netip"
)

var errNotLinux = errors.New("it is made of Linux namespaces")

func enter([]string) error { return errNotLinux }

type internet struct{ free chan byte }

func (*internet) do(func() error) error  { return errNotLinux }
func (*internet) claim(netip.Addr) error { return errNotLinux }

type session struct{}

func newSession(int, int, map[string]string) (*session, error) { return nil, errNotLinux }

func (*session) do(func() error) error { return errNotLinux }
func (*session) close()                {}
