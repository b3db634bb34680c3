// Package layout describes the file tree inside a sandbox. The host decides it and the guest builds it.
package layout

import (
	"io/fs"
	"path"
	"strings"
)

// Places inside every sandbox.
const (
	// RunDir holds the files that paddock itself provides.
	RunDir = "/run/paddock"
	// Self is the paddock binary, read-only.
	Self = RunDir + "/paddock"
)

// Kind says what a Mount puts at its target.
type Kind string

// The kinds of Mount.
const (
	Bind    Kind = "bind"    // the host's file or directory at Source
	Tmpfs   Kind = "tmpfs"   // an empty directory in memory, always writable
	File    Kind = "file"    // a file in memory that holds Data
	Symlink Kind = "symlink" // a link that says Source
	// Append adds Data to the end of an image's own file, unless it is there. It never fails the start.
	Append Kind = "append"
)

// A Root is an image that the tree is built on, in place of an empty directory. All in it is hostile.
type Root struct {
	// Dir holds the image, in the guest's terms. What is mounted below it is left out. It is written to, unless there is a Layer.
	Dir string `json:"dir"`
	// Layer, if set, is a directory that takes the changes. Only one guest at a time may write to it.
	Layer string `json:"layer,omitempty"`
	// ReadOnly leaves both as they are.
	ReadOnly bool `json:"read_only,omitempty"`
	// Env holds the image's variables. With OwnEnv they are those that the guest was started with.
	Env    []string `json:"env,omitempty"`
	OwnEnv bool     `json:"own_env,omitempty"`
}

// An Account is the user's entry in an image's /etc/passwd and /etc/group. The guest knows the ids, and calls user 0 root.
type Account struct {
	Name string `json:"name"`
	Home string `json:"home"`
}

// A Mount is one entry of the tree. Parents are placed before what they hold, whatever the order given,
// and of two entries with one target the later wins. /proc, /sys and /dev need no entry.
type Mount struct {
	Kind Kind `json:"kind"`
	// Target is absolute, and no link among its parents is followed. Missing parents are made.
	// On a Root, the image's links among them are followed as far as they lead to a place of the image's that no other entry takes.
	// A File or a Bind of a file replaces a link at Target itself.
	Target string `json:"target"`
	// Source, for a Bind, is a real path: a link anywhere in it fails the start.
	Source   string `json:"source,omitempty"`
	Writable bool   `json:"writable,omitempty"`
	// Private marks a Bind that belongs to the sandbox alone. What stands in the way of a
	// later entry inside it is renamed aside, where anywhere else it fails the start.
	Private bool `json:"private,omitempty"`
	// Gated marks a Bind of the gate's copy of the workspace, or of a git directory. Only the host reads it.
	Gated bool `json:"-"`
	// Sockets lets programs inside connect to the host's Unix sockets in a Bind.
	Sockets bool `json:"sockets,omitempty"`
	// Create has an Append make a file that is missing, with its directory, if the image has the one above that.
	Create bool `json:"create,omitempty"`
	// Optional lets the start go on without the entry if Source is gone or Target cannot be made.
	Optional bool        `json:"optional,omitempty"`
	Data     []byte      `json:"data,omitempty"`
	Mode     fs.FileMode `json:"mode,omitempty"` // of a File or a Tmpfs; 0 means 0644 or 0755
	Size     int64       `json:"size,omitempty"` // of a Tmpfs, in bytes; 0 means half of memory
	Covers   []Cover     `json:"covers,omitempty"`
	// Lent is for a Bind of a directory. It is placed before Covers, and before the entries that lie in the Bind.
	Lent []Loan `json:"lent,omitempty"`
}

// A Loan shows a directory of the host's in a Bind, under an overlay that leaves it unchanged. The overlay's upper layer is
// the Bind's own directory at Path, the one beneath the mount point, so the host finds the changes there, as whiteouts and
// user.overlay.opaque marks among plain files. A loan that cannot be mounted does not fail the start.
//
// Commands can rename and remove a writable loan, unless a Cover or another entry lies in it. A rename moves the upper layer,
// which keeps its inode and goes on showing Lower.
type Loan struct {
	// Path is relative to the Bind. It names a directory that exists, with no link on the way, and that lies in no other loan.
	Path string `json:"path"`
	// Lower is the real path of the directory that is lent.
	Lower string `json:"lower"`
	// Work is the real path of an empty directory on the same mount as the Bind's Source, outside it. It serves one start only,
	// and must stay until that sandbox has ended: if the sandbox removes the lent directory, the upper layer is moved there.
	Work string `json:"work"`
}

// LayersDir returns the deepest directory that holds both a Bind's Source and the Work of each of its loans.
func (m Mount) LayersDir() string {
	dir := m.Source
	for _, loan := range m.Lent {
		for path.IsAbs(loan.Work) && dir != path.Dir(dir) && !strings.HasPrefix(loan.Work, dir+"/") {
			dir = path.Dir(dir)
		}
	}
	return dir
}

// Guard says what a Cover does to its path.
type Guard string

// The guards.
const (
	Protect Guard = "protect" // read-only
	Mask    Guard = "mask"    // read-only and empty
	Pin     Guard = "pin"     // a directory that stays writable, but cannot be renamed or removed
)

// A Cover guards one existing path in a Bind. In a writable Bind it also pins every directory above the path.
// A cover that cannot be placed fails the start.
type Cover struct {
	// Path is relative to the Bind, with no link among its parents. If it names a link,
	// the link is held in place and what it points to needs a cover of its own.
	Path  string `json:"path"`
	Guard Guard  `json:"guard"`
}
