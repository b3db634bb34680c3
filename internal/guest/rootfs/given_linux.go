package rootfs

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// Expected is one mount that another program was told to make. Its paths are bytes, so that JSON leaves them alone.
type Expected struct {
	Path []byte `json:"path"`
	// Hidden, if set, is where the mount lies out of reach: a second copy of the Bind at Path, or in that a Pin of Path.
	Hidden []byte `json:"hidden,omitempty"`
	// Dev and Ino are those of a Bind's source. Any other mount is in memory.
	Dev      uint64       `json:"dev,omitempty"`
	Ino      uint64       `json:"ino,omitempty"`
	Writable bool         `json:"writable,omitempty"`
	Sockets  bool         `json:"sockets,omitempty"`
	Guard    layout.Guard `json:"guard,omitempty"`
	// Kept marks a mount without which the sandbox must not go on.
	Kept bool `json:"kept,omitempty"`
}

// Given is a tree that another program has built, around a process that cannot mount.
type Given struct {
	expected []Expected
	// end ends the sandbox, and does not return.
	end func(error)
}

// Accept checks the caller's tree. Its builder went by paths, which a running sandbox may have changed under it.
// From then on, end is called as soon as a path is there without its cover.
func Accept(expected []Expected, end func(error)) (*Given, error) {
	g := &Given{expected, end}
	// The watch comes first, so that no change falls between the two.
	if err := onMountChange(g.review); err != nil {
		return nil, err
	}
	table, err := mountTable()
	if err != nil {
		return nil, err
	}
	for _, e := range expected {
		if err := e.check(table); err != nil {
			return nil, fmt.Errorf("%s is not in the sandbox as planned: %w", e.Path, err)
		}
	}
	return g, nil
}

var errOther = errors.New("something else is there")

func (e Expected) check(table map[string]string) error {
	if e.Hidden != nil {
		shows := table[escapeMount(e.Hidden)]
		if shows == "" || e.Guard != layout.Pin && shows != table[escapeMount(e.Path)] {
			return errors.New("it is not pinned")
		}
		return nil
	}
	n, err := openPath(string(e.Path))
	if err != nil {
		return err
	}
	defer n.close()
	found, err := n.describe()
	if err != nil {
		return err
	}
	right := found.Dev == e.Dev && found.Ino == e.Ino
	if e.Ino == 0 {
		var stat unix.Statfs_t
		right = unix.Fstatfs(int(n), &stat) == nil && stat.Type == unix.TMPFS_MAGIC
	}
	if !right || !n.isMount() || !e.Writable && !n.isReadOnly() {
		return errOther
	}
	return nil
}

// mountTable says, for each mount point as the kernel writes it, which directory of which device the last mount there shows.
func mountTable() (map[string]string, error) {
	const device, root, point = 2, 3, 4
	content, err := os.ReadFile("/proc/self/mountinfo")
	table := map[string]string{}
	for line := range strings.Lines(string(content)) {
		if fields := strings.Split(line, " "); len(fields) > point {
			table[fields[point]] = fields[device] + fields[root]
		}
	}
	return table, err
}

func escapeMount(point []byte) string {
	return strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(string(point))
}

// review reports whether every mount that must be kept is in place. One whose path is gone guards nothing.
func (g *Given) review() (whole bool) {
	whole = true
	for _, e := range g.expected {
		if !e.Kept {
			continue
		}
		if err := e.check(nil); isGone(err) {
			whole = false
		} else if err != nil {
			g.end(fmt.Errorf("%s was replaced during the run, and bubblewrap cannot cover it again", e.Path))
		}
	}
	return whole
}

// Placed lists what Landlock needs to know of the mounts.
func (g *Given) Placed() (mounts []layout.Mount) {
	for _, e := range g.expected {
		if e.Hidden == nil {
			mounts = append(mounts, layout.Mount{Kind: layout.Bind, Target: string(e.Path), Writable: e.Writable, Sockets: e.Sockets})
		}
	}
	return mounts
}
