// Package pod is what runs in a sandbox's pod, and what the host needs to know of it.
//
// The container starts as a shell that waits. The host's first exec delivers paddock, which the shell then
// becomes: the keeper. The keeper starts the guest in namespaces of its own, holds its link while the host
// is away, and ends the pod when the host stays away. Each exec joins its own streams to the keeper's socket.
package pod

import (
	"fmt"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// Dir is the pod's volume, which outlasts a restart of the container. The guest's tree does not have it.
const (
	Dir     = layout.RunDir
	Program = Dir + "/guest"
	Copies  = Dir + "/copies"
	// Layer is an empty directory for a layout.Root.
	Layer = Dir + "/layer"

	socketPath = Dir + "/keeper"
)

// roleName, as its first argument, makes paddock one of a pod's programs.
const roleName = "paddock-pod"

// A Purpose is what an exec is for.
type Purpose string

// The purposes.
const (
	// Link carries the guest's link, as a resume.Stream.
	Link Purpose = "link"
	// Fetch ends the guest, and serves the Copies as a replica.Server.
	Fetch Purpose = "fetch"
)

// The keeper's first line to each exec.
const (
	Ready = "ready"
	// Over says that there is no guest any more.
	Over = "over"
)

// deliveryPatience is how long a pod waits for paddock.
const deliveryPatience = 10 * time.Minute

// Beat returns the time between heartbeats, for a pod that ends when it has heard none for linger.
func Beat(linger time.Duration) time.Duration { return min(5*time.Second, linger/4) }

// Command returns the container's command. The user is who owns the Copies.
func Command(linger time.Duration, uid, gid int) []string {
	const script = `[ -e %s ] && exec "$@"; trap 'kill $!; exec "$@"' USR1; trap 'exit 0' TERM; sleep %d & wait $!`
	return []string{
		"/bin/sh", "-c", fmt.Sprintf(script, socketPath, deliveryPatience/time.Second), "sh",
		Program, roleName, "keep", linger.String(), strconv.Itoa(uid), strconv.Itoa(gid),
	}
}

// Join returns the command of an exec.
func Join(purpose Purpose) []string { return []string{Program, roleName, "join", string(purpose)} }

// Deliver returns the command of the first exec. It prints the machine, as uname does, and then "gzip -d" if it can unpack that.
// It reads files, each as a line "SIZE PATH" and its bytes, and prints an empty line after each. After the Program it goes on as Join(Link).
func Deliver() []string {
	const script = `set -e; uname -m; unpack=cat; ! command -v gzip >/dev/null || unpack='gzip -d'; echo "$unpack"
		while read -r size path; do
			[ -d "${path%/*}" ] || mkdir "${path%/*}"
			head -c "$size" | $unpack >"$path"; chmod 755 "$path"; echo
			[ "$path" != "$1" ] || exec "$@"
		done`
	return append([]string{"/bin/sh", "-c", script, "sh"}, Join(Link)...)
}
