package bwrap

import (
	"encoding/json"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/guest/rootfs"
)

// resolvConf is left alone when the host replaces it, which a VPN does often: it holds no secret, and this guest has no DNS.
const resolvConf = "/etc/resolv.conf"

// profile returns the arguments that build the tree, and hands the guest a list of what it must then find.
// sized is whether the user has asked for sizes, which a setuid bubblewrap refuses.
func (t *tree) profile(sized bool) (*profile, error) {
	p := &profile{}
	expected := t.pin(p)
	p.add("--proc", "/proc", "--dev", "/dev")
	// Bubblewrap cannot mount a sysfs, and most of the host's describes the host. Runtimes size their pools by these.
	for _, dir := range []string{"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage"} {
		p.add("--ro-bind-try", dir, dir)
	}
	sealed := []string{"/dev", "/"}
	for _, target := range slices.Sorted(maps.Keys(t.pieces)) {
		m, holder := t.pieces[target], t.holder(target)
		switch m.Kind {
		case layout.Symlink:
			p.add("--symlink", m.Source, target)
			continue
		case layout.Bind:
			p.add(either(m.Writable, "--bind", "--ro-bind"), m.Source, target)
		case layout.File:
			p.add("--perms", octal(m.Mode, 0o644), either(m.Writable, "--bind-data", "--ro-bind-data"), p.data(m.Data), target)
		case layout.Tmpfs:
			if sized && m.Size > 0 {
				p.add("--size", strconv.FormatInt(m.Size, 10))
			}
			p.add("--perms", octal(m.Mode, 0o755), "--tmpfs", target)
			if m.Writable = !m.sealed; m.sealed {
				sealed = append(sealed, target)
			}
		}
		substitute := m.Kind == layout.File || m.Kind == layout.Bind && m.source.Type != unix.S_IFDIR && !m.Writable && !holder.Private
		expected = append(expected, rootfs.Expected{
			Path: []byte(target), Dev: m.source.Dev, Ino: m.source.Ino, Writable: m.Writable, Sockets: m.Sockets, Guard: m.guard,
			Kept: m.kept || substitute && holder.Kind == layout.Bind && target != resolvConf,
		})
	}
	for _, target := range sealed {
		p.add("--remount-ro", target)
	}
	list, err := json.Marshal(expected)
	if err != nil {
		protocol.CloseFiles(p.files)
		return nil, err
	}
	p.guestArgs = []string{p.data(list)}
	return p, nil
}

// pin keeps the directories above each piece in a writable Bind from being renamed. As in package rootfs, the mounts
// that do so go on a second, read-only copy of the Bind, so that files can still move between them. /proc then hides it.
//
// It also keeps this sandbox from changing those paths while bubblewrap builds the next one.
func (t *tree) pin(p *profile) (expected []rootfs.Expected) {
	pins := maps.Clone(t.pins)
	for target := range t.pieces {
		pins[path.Dir(target)] = true
	}
	byBind := map[string][]string{}
	for dir := range pins {
		holder := t.holder(dir + "/name")
		for ; holder.Kind == layout.Bind && holder.Writable && dir != holder.Target; dir = path.Dir(dir) {
			byBind[holder.Target] = append(byBind[holder.Target], dir)
		}
	}
	for i, target := range slices.Sorted(maps.Keys(byBind)) {
		hidden := "/proc/" + strconv.Itoa(i)
		p.add("--ro-bind", t.pieces[target].Source, hidden)
		expected = append(expected, rootfs.Expected{Path: []byte(target), Hidden: []byte(hidden)})
		slices.Sort(byBind[target])
		// Children come first, as each pin hides what is below it.
		for _, dir := range slices.Backward(slices.Compact(byBind[target])) {
			at := hidden + dir[len(target):]
			p.add("--tmpfs", at)
			expected = append(expected, rootfs.Expected{Path: []byte(dir), Hidden: []byte(at), Guard: layout.Pin})
		}
	}
	return expected
}

func either(writable bool, yes, no string) string {
	if writable {
		return yes
	}
	return no
}

func octal(mode, fallback fs.FileMode) string {
	return strconv.FormatUint(uint64(rootfs.Permissions(mode, fallback)), 8)
}
