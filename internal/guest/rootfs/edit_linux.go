package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxEdited bounds a file of the image that is changed. A bundle of roots has a fiftieth of it.
const maxEdited = 16 << 20

// addAccount gives the guest's own ids a name, a home and the best shell that the image has.
func (t *Tree) addAccount(a layout.Account) error {
	uid, gid, shell := os.Geteuid(), os.Getegid(), "/bin/sh"
	if uid == 0 {
		a.Name = "root"
	}
	if bash, err := t.inImage("/bin/bash"); err == nil {
		bash.close()
		shell = "/bin/bash"
	}
	t.env = append(slices.Clip(t.env), "USER="+a.Name, "SHELL="+shell)
	// An x for the password would send PAM to /etc/shadow, which may not know the name.
	if err := t.edit("/etc/passwd", leading(fmt.Sprintf("%s:*:%d:%d::%s:%s\n", a.Name, uid, gid, a.Home, shell))); err != nil {
		return err
	}
	return t.edit("/etc/group", func(text string) string {
		for line := range strings.Lines(text) {
			if fields := strings.SplitN(line, ":", 4); len(fields) == 4 && fields[2] == strconv.Itoa(gid) {
				return text
			}
		}
		return leading(fmt.Sprintf("%s:x:%d:\n", a.Name, gid))(text)
	})
}

// leading puts an entry first, where it wins over any with the same id, and drops those with its name.
func leading(entry string) func(string) string {
	name, _, _ := strings.Cut(entry, ":")
	return func(text string) string {
		others := slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return strings.HasPrefix(line, name+":") })
		return entry + strings.Join(others, "")
	}
}

func appending(data string) func(string) string {
	return func(text string) string {
		switch {
		case strings.Contains(text, data):
			return text
		case text != "" && !strings.HasSuffix(text, "\n"):
			text += "\n"
		}
		return text + data
	}
}

// appendTo passes over what cannot be done: these files are conveniences, and an earlier run may have put anything in their place.
func (t *Tree) appendTo(m layout.Mount) {
	found, err := t.editable(m.Target)
	if errors.Is(err, unix.ENOENT) && m.Create {
		for _, name := range []string{path.Dir(m.Target), m.Target} {
			if parent, err := t.inImage(path.Dir(name)); err == nil {
				_ = makeEmpty(parent, path.Base(name), name != m.Target)
				parent.close()
			}
		}
		found, err = t.editable(m.Target)
	}
	if err == nil {
		_ = rewrite(found, appending(string(m.Data)))
		found.close()
	}
}

// edit changes a file that the image must have. What stands in its place is renamed.
func (t *Tree) edit(name string, change func(string) string) error {
	found, err := t.editable(name)
	if err != nil {
		if err = t.create(name, func(parent node, name string) error { return makeEmpty(parent, name, false) }, node.isEditable); err == nil {
			found, err = t.root.open(name)
		}
	}
	if err == nil {
		defer found.close()
		err = rewrite(found, change)
	}
	if err != nil {
		return msg.WithHint(fmt.Errorf("changing %s in the image: %w", name, err), "check that the disk has room; paddock destroy starts from a fresh image")
	}
	return nil
}

func (t *Tree) editable(name string) (node, error) {
	found, err := t.inImage(name)
	if err == nil && !found.isEditable() {
		found.close()
		return -1, unix.EINVAL
	}
	return found, err
}

func (n node) isEditable() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(n), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size <= maxEdited
}

// rewrite changes a file in place: a mount over it would keep useradd and its like from replacing it.
// It opens the file for writing only if it must, as that copies it into the layer.
func rewrite(found node, change func(string) string) error {
	file, err := os.Open(found.path())
	if err != nil {
		return err
	}
	defer file.Close()
	var old strings.Builder
	if _, err := io.Copy(&old, io.LimitReader(file, maxEdited)); err != nil {
		return err
	}
	text := change(old.String())
	if text == old.String() {
		return nil
	}
	// It is cut last, so that a full disk or a crash leaves most of it.
	if file, err = os.OpenFile(found.path(), os.O_WRONLY, 0); err != nil {
		return err
	}
	if _, err = file.WriteString(text); err == nil {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}
