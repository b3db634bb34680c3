//go:build !linux

package native

import (
	"context"
	"errors"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Start fails: only Linux has namespaces.
func (Wall) Start(context.Context, *spec.Spec) (wall.Enclosure, error) {
	return nil, hint.With(errors.New("the native wall needs Linux"), "run paddock in a Linux virtual machine")
}
