package hostfs

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

const (
	resolvConf = "nameserver 198.18.0.2\n"
	hostname   = layout.Hostname + "\n"
	hosts      = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\tpaddock\n"
	nsswitch   = "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nnetworks: files\nprotocols: files\nservices: files\n"

	// Accounts from firstUserID up, except nobody, belong to people and are left out.
	firstUserID = 1000
	nobodyID    = 65534

	// These are the numbers of fields in a line of /etc/passwd and of /etc/group.
	passwdFields = 7
	groupFields  = 4
)

// An account describes the user to the programs inside. passwd and group are the contents of the generated files.
type account struct {
	name, shell   string
	passwd, group string
}

// account builds passwd and group files that list only the user and the system's own accounts.
func (s system) account(shell string) account {
	passwd, _, _ := s.readSettings(s.path("etc/passwd"))
	group, _, _ := s.readSettings(s.path("etc/group"))
	name := s.userName(passwd)
	groupName := cmp.Or(nameOf(group, s.GID), name)
	return account{
		name:  name,
		shell: shell,
		passwd: fmt.Sprintf("%s:x:%d:%d::%s:%s\n", name, s.UID, s.GID, cmp.Or(passwdField(s.Home), "/"), passwdField(shell)) +
			systemEntries(passwd, name, s.UID, passwdFields),
		group: fmt.Sprintf("%s:x:%d:\n", groupName, s.GID) + systemEntries(group, groupName, s.GID, groupFields),
	}
}

// userName returns the user's name. It falls back on the environment, because a user from a directory service such as
// LDAP is not in the passwd file.
func (set *mountSet) userName(passwd string) string {
	return cmp.Or(nameOf(passwd, set.UID), passwdField(set.Getenv("USER")), passwdField(set.Getenv("LOGNAME")), "user")
}

// passwdField returns s if it is valid as a field of a passwd line, and "" otherwise.
func passwdField(s string) string {
	if strings.ContainsAny(s, ":\n") {
		return ""
	}
	return s
}

// nameOf returns the name for an id in the text of a passwd or group file, or "".
func nameOf(text string, id int) string {
	want := strconv.Itoa(id)
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(line, ":", 4); len(fields) == 4 && fields[2] == want {
			return fields[0]
		}
	}
	return ""
}

// systemEntries returns the lines for system accounts from the text of a passwd or group file, whose lines have width
// fields. It removes passwords and group members, and drops any line that would clash with the given name or id.
func systemEntries(text, name string, id, width int) string {
	var kept strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		fields := strings.Split(line, ":")
		if len(fields) != width || fields[0] == name {
			continue
		}
		n, err := strconv.Atoi(fields[2])
		isPerson := n >= firstUserID && n != nobodyID
		if err != nil || n == id || isPerson {
			continue
		}
		fields[1] = "x"
		if width == groupFields {
			fields[3] = ""
		}
		kept.WriteString(strings.Join(fields, ":") + "\n")
	}
	return kept.String()
}

// generateEtc replaces the files in /etc that describe the host, or that would not work inside.
func (s system) generateEtc(user account) {
	etc, _, err := s.resolve(s.path("etc"))
	if err != nil {
		etc = s.path("etc")
	}
	for _, file := range []struct {
		name, text string
		needed     bool
	}{
		{name: "resolv.conf", text: resolvConf, needed: true},
		{name: "hosts", text: hosts, needed: true},
		{name: "passwd", text: user.passwd, needed: true},
		{name: "group", text: user.group, needed: true},
		{name: "nsswitch.conf", text: nsswitch},
		{name: "hostname", text: hostname},
	} {
		path := filepath.Join(etc, file.name)
		if _, err := os.Lstat(path); err != nil {
			if !file.needed {
				continue
			}
			s.bindEntries(etc)
		}
		s.replace(path, file.text)
	}
	// Debian's /etc/profile resets PATH, which would leave "bash -l" without the toolchains.
	if text, resolved, ok := s.readSettings(filepath.Join(etc, "profile")); ok && s.visible(resolved) {
		s.files[resolved] = []byte("paddock_path=$PATH\n" + scrubScript(text) + "\nPATH=$paddock_path\nunset paddock_path\n")
	}
	if s.UID != 0 {
		text, _, _ := s.readSettings(filepath.Join(etc, "ssh/ssh_config"))
		s.copySSHIncludes(filepath.Join(etc, "ssh"), text)
	}
}

// replace puts a generated file at path, in place of anything else that was planned for that path.
func (s system) replace(path, text string) {
	delete(s.binds, path)
	delete(s.links, path)
	delete(s.hidden, path)
	s.files[path] = []byte(text)
}

// bindEntries replaces the bind mount of dir with one for each entry, so that a file which dir lacks can be added.
func (s system) bindEntries(dir string) {
	if _, ok := s.binds[dir]; !ok {
		return
	}
	delete(s.binds, dir)
	entries, _ := listDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		_, generated := s.files[path]
		if generated || !s.Trusts(path) || path == s.RealHome {
			continue
		}
		if entry.Type() != fs.ModeSymlink {
			s.bind(path)
		} else if text, err := os.Readlink(path); err == nil {
			s.links[path] = text
		}
	}
}

// copySSHIncludes replaces the files that an ssh config includes with copies that the user owns. Inside, root's files
// appear to belong to nobody, and ssh refuses to run if it includes such a file.
func (s system) copySSHIncludes(sshDir, config string) {
	for line := range strings.Lines(config) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) })
		if len(words) < 2 || !strings.EqualFold(words[0], "Include") {
			continue
		}
		for _, pattern := range words[1:] {
			dir := sshDir
			if filepath.IsAbs(pattern) {
				dir = "/"
			}
			for _, path := range expand(dir, pattern) {
				text, resolved, ok := s.readSettings(path)
				_, done := s.files[resolved]
				if ok && !done && s.visible(resolved) {
					s.files[resolved] = []byte(text)
					s.copySSHIncludes(sshDir, text)
				}
			}
		}
	}
}
