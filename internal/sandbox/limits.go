package sandbox

import (
	"context"
	"errors"
	"os"

	"github.com/paddock-sandbox/paddock/internal/spec"
)

// limit returns the lists of processes of the control groups that every command must join.
func (in *instance) limit(context.Context) ([]*os.File, error) {
	if in.Spec.Limits != (spec.Limits{}) {
		return nil, errors.New("limits cannot be enforced")
	}
	return nil, nil
}
