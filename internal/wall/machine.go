package wall

import "context"

// A Machine is an Enclosure with a kernel of its own, whose commands can do all that the guest can.
// It keeps the limits and the covers from outside, and once it is destroyed nothing writes to the host's files.
type Machine interface {
	Enclosure
	// Copies names a directory of the guest's, on its disk, for the Binds that are Gated. It serves the others as they are.
	Copies() string
	// DiskRecords names a directory of the host's that lasts as long as that disk does.
	DiskRecords() string
	// Sync returns when each side sees what the other has written to those others so far, or the guest has had its time.
	Sync(ctx context.Context)
	// Halted reports, after Destroy, whether the machine has written out its disk.
	Halted() bool
	// Freeze stops or continues the whole machine, and with it the link.
	Freeze(frozen bool) error
	// Save writes the machine to the sandbox's Snapshot, and leaves it fit only to be destroyed. After an error it runs on.
	Save(ctx context.Context) error
	// Protocol is the version that a later Start must speak to carry on from there.
	Protocol() int
	// Woken says that this Start did so. The guest then has its tree already, and its commands.
	Woken() bool
}
