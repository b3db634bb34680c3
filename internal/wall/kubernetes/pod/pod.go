// Package pod holds the programs that run in a sandbox's pod, and the paths and commands by which the host reaches
// them. Start at [ContainerCommand] for the host's side, and at [Main] for the pod's.
//
// The container starts as a shell that waits. The host's first exec delivers paddock, and the shell replaces itself
// with it to become the init process. That process starts the guest in new namespaces, keeps the link open while the
// host is disconnected, and ends the pod if the host does not come back. Each exec connects its own standard streams
// to the init process's socket.
//
// A pod can outlive an upgrade of the host's paddock, so the paths, roles, purposes and replies here must not change.
package pod

import (
	"fmt"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// These are the paths in the pod.
const (
	// Dir is the pod's volume, which survives a restart of the container. Commands in the sandbox do not see it.
	Dir = layout.RunDir
	// Program is where paddock's binary is delivered.
	Program = Dir + "/guest"
	// Copies holds the sandbox's copies of the host's files.
	Copies = Dir + "/copies"
	// Layer is an empty directory for the writable layer of a layout.Root.
	Layer = Dir + "/layer"

	socketPath = Dir + "/keeper"
)

// roleName is the first argument that makes paddock act as one of a pod's programs.
const roleName = "paddock-pod"

// A Purpose tells the init process what an exec wants.
type Purpose string

// These are the purposes that an exec can have.
const (
	// Link carries the guest's link, as a reconnect.Stream.
	Link Purpose = "link"
	// Fetch stops the guest, and serves the Copies with a replica.Server.
	Fetch Purpose = "fetch"
)

// The init process answers each exec with one of these lines.
const (
	// Ready means that the stream for the exec's purpose follows.
	Ready = "ready"
	// GuestEnded means that the pod has no guest any more.
	GuestEnded = "over"
)

// deliveryTimeout is how long a new pod waits for paddock's binary.
const deliveryTimeout = 10 * time.Minute

// HeartbeatInterval returns the time between heartbeats, for a pod that ends when it has received none for the
// duration linger.
func HeartbeatInterval(linger time.Duration) time.Duration { return min(5*time.Second, linger/4) }

// ContainerCommand returns the container's command. uid and gid will own the Copies.
//
// The shell becomes the init process when the first exec sends it SIGUSR1, or at once if the socket shows that the
// container has restarted.
func ContainerCommand(linger time.Duration, uid, gid int) []string {
	const script = `[ -e %s ] && exec "$@"; trap 'kill $!; exec "$@"' USR1; trap 'exit 0' TERM; sleep %d & wait $!`
	return []string{
		"/bin/sh", "-c", fmt.Sprintf(script, socketPath, deliveryTimeout/time.Second), "sh",
		Program, roleName, "keep", linger.String(), strconv.Itoa(uid), strconv.Itoa(gid),
	}
}

// JoinCommand returns the command for an exec that connects to the init process.
func JoinCommand(purpose Purpose) []string {
	return []string{Program, roleName, "join", string(purpose)}
}

// DeliverCommand returns the command for the first exec. The command prints two lines: the output of uname -m, and
// "gzip -d" if it can decompress, or else "cat". Then it reads files, each as a line "SIZE PATH" followed by the
// content, and prints an empty line after each. After it has received Program, it continues as JoinCommand(Link).
func DeliverCommand() []string {
	const script = `set -e; uname -m; unpack=cat; ! command -v gzip >/dev/null || unpack='gzip -d'; echo "$unpack"
		while read -r size path; do
			[ -d "${path%/*}" ] || mkdir "${path%/*}"
			head -c "$size" | $unpack >"$path"; chmod 755 "$path"; echo
			[ "$path" != "$1" ] || exec "$@"
		done`
	return append([]string{"/bin/sh", "-c", script, "sh"}, JoinCommand(Link)...)
}
