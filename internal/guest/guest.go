// Package guest is process 1 of a sandbox. It builds the file tree and the network, starts
// commands with no privileges, and ends, taking every process with it, when its link does.
//
// The guest takes orders from the link alone. What commands write, it copies and never interprets.
package guest

// Name is the argv[0] under which the paddock binary is the guest.
const Name = "paddock-guest"

// The modes under bubblewrap, each given as Stdio is. The link is on two sockets.
const (
	// Able builds the sandbox itself, and fails at once without the capabilities for that.
	Able = "able"
	// Powerless is in a finished tree. The next argument is a descriptor of a JSON list of rootfs.Expected.
	Powerless = "powerless"
)

// The descriptors on which the guest finds the two parts of a link.Conn.
const (
	streamFD = 3
	filesFD  = 4
)
