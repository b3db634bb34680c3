// Package paddock puts a fence around the commands of a coding agent.
package paddock

import (
	"github.com/paddock-sandbox/paddock/internal/doctor"
	"github.com/paddock-sandbox/paddock/internal/fileserver"
	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/supervisor"
	"github.com/paddock-sandbox/paddock/internal/verify"
	"github.com/paddock-sandbox/paddock/internal/wall/docker"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
)

// Main must be the first line of main, or of TestMain. A sandbox is run by copies of the calling program:
// in those Main does that work and exits, and anywhere else it returns at once.
func Main() {
	guest.Main()
	fileserver.Main()
	docker.Main()
	pod.Main()
	doctor.Main()
	verify.Main()
	supervisor.Main()
}
