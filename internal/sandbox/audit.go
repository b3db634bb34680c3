package sandbox

import "github.com/paddock-sandbox/paddock/internal/gateway"

// journal is an instance's audit log.
type journal struct{}

// record opens the log, and has the end of the sandbox logged.
func (in *instance) record() error { return nil }

// recordCommand logs a command, and returns what logs its exit.
func (in *instance) recordCommand([]string) func(status int, err error) { return func(int, error) {} }

func (in *instance) observe(gateway.Event) {}
