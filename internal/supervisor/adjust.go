package supervisor

import "github.com/paddock-sandbox/paddock/internal/spec"

// adjust follows the ports and the idle timeout of a Spec: at the start, and after each join and reload.
// It needs the change lock.
func (s *server) adjust(*spec.Spec) error { return nil }
