package lab_test

import (
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestGraftAndFreezeChangeOneUsersMachine(t *testing.T) {
	t.Parallel()
	l, other := lab.New(t), lab.New(t)
	l.FreezeHome()
	l.Graft("/home", "/sysroot/home")
	const script = `pwd -P; touch file; touch ~/file 2> /dev/null || echo frozen`
	equal(t, l.Sh(script).OK(), "/sysroot"+l.Project+"\nfrozen")
	equal(t, other.Sh(script).OK(), other.Project)
}
