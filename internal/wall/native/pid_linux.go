package native

// PID is the guest's process id on the host.
func (e *enclosure) PID() int { return e.pid }
