package wall

import "context"

// A Machine is an Enclosure with its own kernel: a virtual machine. Its commands have all of the guest's privileges,
// so the Machine enforces the limits and the covers from outside. Once it is destroyed, nothing writes to the host's
// files.
type Machine interface {
	Enclosure
	// Copies returns the directory on the guest's disk that holds the copies of the Gated mounts. The other bind
	// mounts are served live from the host.
	Copies() string
	// DiskRecords returns a directory on the host that exists for as long as the guest's disk does.
	DiskRecords() string
	// Sync waits until the host and the guest each see what the other has written to the live mounts so far. It gives
	// up if the guest takes too long.
	Sync(ctx context.Context)
	// Halted reports whether the machine flushed its disk before it stopped. Call it after Destroy.
	Halted() bool
	// Freeze pauses or resumes the whole machine, including the link.
	Freeze(frozen bool) error
	// Save writes the machine's state to the sandbox's snapshot. After a success the machine can only be destroyed.
	// After an error it keeps running.
	Save(ctx context.Context) error
	// Protocol returns the protocol version that a later Start must speak to restore the snapshot.
	Protocol() int
	// Restored reports whether the machine was restored from a snapshot. If so, the guest has already built its file
	// system, and its commands are running.
	Restored() bool
}
