package supervisor

import "github.com/paddock-sandbox/paddock/internal/spec"

// adjust follows the ports and the idle timeout of a Spec: at the start, and after each join and reload.
// It needs the change lock.
func (s *server) adjust(wanted *spec.Spec) error {
	live, err := s.running()
	if err != nil {
		return err
	}
	if s.status(false).State == Paused {
		if err := live.Freeze(false); err != nil {
			return err
		}
		defer live.Freeze(true) //nolint:errcheck // only a machine that has ended fails
	}
	if err := live.ApplyPorts(wanted); err != nil {
		return err
	}
	if s.idleTimeout == nil {
		s.idleTimeout = make(latest, 1)
		go s.parkWhenIdle(live, s.idleTimeout)
	}
	s.idleTimeout.set(wanted.IdleTimeout)
	return nil
}
