// Package e2e tests the real paddock binary, as a user runs it, in the closed world of package lab.
package e2e

import (
	"testing"

	"github.com/paddock-sandbox/paddock"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestMain(m *testing.M) {
	paddock.Main()
	lab.Main(m, "../cmd/paddock")
}
