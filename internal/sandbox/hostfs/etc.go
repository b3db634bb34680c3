package hostfs

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	resolvConf = "nameserver 198.18.0.2\n"
	hostname   = "paddock\n"
	hosts      = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\tpaddock\n"
	nsswitch   = "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nnetworks: files\nprotocols: files\nservices: files\n"

	// Accounts from firstUserID up, other than nobody, are people, and are left out.
	firstUserID = 1000
	nobodyID    = 65534
)

// An account is the user as the programs inside look them up.
type account struct {
	name, shell   string
	passwd, group string
}

func (s system) account(shell string) account {
	passwd, _, _ := s.read(s.path("etc/passwd"))
	group, _, _ := s.read(s.path("etc/group"))
	name := s.userName(passwd)
	groupName := cmp.Or(nameOf(group, s.GID), name)
	return account{
		name:  name,
		shell: shell,
		passwd: fmt.Sprintf("%s:x:%d:%d::%s:%s\n", name, s.UID, s.GID, cmp.Or(field(s.Home), "/"), field(shell)) +
			systemEntries(passwd, name, s.UID, 7),
		group: fmt.Sprintf("%s:x:%d:\n", groupName, s.GID) + systemEntries(group, groupName, s.GID, 4),
	}
}

// userName allows for a user from a directory service, who is not in the file.
func (t *tree) userName(passwd string) string {
	return cmp.Or(nameOf(passwd, t.UID), field(t.Getenv("USER")), field(t.Getenv("LOGNAME")), "user")
}

// field returns s if it can stand in a passwd line.
func field(s string) string {
	if strings.ContainsAny(s, ":\n") {
		return ""
	}
	return s
}

// nameOf finds an id in the text of a passwd or group file.
func nameOf(text string, id int) string {
	want := strconv.Itoa(id)
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(line, ":", 4); len(fields) == 4 && fields[2] == want {
			return fields[0]
		}
	}
	return ""
}

// systemEntries returns the system's own lines of a passwd or group file, without passwords or members,
// and without any that would clash with the given name and id.
func systemEntries(text, name string, id, width int) string {
	var kept strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		fields := strings.Split(line, ":")
		if len(fields) != width || fields[0] == name {
			continue
		}
		if n, err := strconv.Atoi(fields[2]); err != nil || n == id || n >= firstUserID && n != nobodyID {
			continue
		}
		fields[1] = "x"
		if width == 4 {
			fields[3] = ""
		}
		kept.WriteString(strings.Join(fields, ":") + "\n")
	}
	return kept.String()
}

// generate replaces the files in /etc that describe the host, or that would not work inside.
func (s system) generate(user account) {
	etc, _, err := s.resolve(s.path("etc"))
	if err != nil {
		etc = s.path("etc")
	}
	for _, file := range []struct {
		name, text string
		needed     bool
	}{
		{"resolv.conf", resolvConf, true},
		{"hosts", hosts, true},
		{"passwd", user.passwd, true},
		{"group", user.group, true},
		{"nsswitch.conf", nsswitch, false},
		{"hostname", hostname, false},
	} {
		path := filepath.Join(etc, file.name)
		if _, err := os.Lstat(path); err != nil {
			if !file.needed {
				continue
			}
			s.spread(etc)
		}
		s.replace(path, file.text)
	}
	// Debian's profile sets PATH afresh, which would take every toolchain from "bash -l".
	if text, resolved, ok := s.read(filepath.Join(etc, "profile")); ok && s.visible(resolved) {
		s.files[resolved] = []byte("paddock_path=$PATH\n" + scrubScript(text) + "\nPATH=$paddock_path\nunset paddock_path\n")
	}
	if s.UID != 0 {
		text, _, _ := s.read(filepath.Join(etc, "ssh/ssh_config"))
		s.ownIncludes(filepath.Join(etc, "ssh"), text)
	}
}

// replace puts a generated file at path, whatever else was planned for it.
func (s system) replace(path, text string) {
	delete(s.binds, path)
	delete(s.links, path)
	delete(s.hidden, path)
	s.files[path] = []byte(text)
}

// spread shows a directory entry by entry, so that a file which it lacks can be added.
func (s system) spread(dir string) {
	if _, ok := s.binds[dir]; !ok {
		return
	}
	delete(s.binds, dir)
	entries, _ := list(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if _, generated := s.files[path]; generated || !s.Trusts(path) || path == s.RealHome {
			continue
		}
		if entry.Type() != fs.ModeSymlink {
			s.bind(path)
		} else if text, err := os.Readlink(path); err == nil {
			s.links[path] = text
		}
	}
}

// ownIncludes replaces the files that an ssh configuration includes with copies that the user owns.
// Root's files belong to nobody inside, and ssh refuses to run with such a one.
func (s system) ownIncludes(sshDir, config string) {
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
				text, resolved, ok := s.read(path)
				if _, done := s.files[resolved]; ok && !done && s.visible(resolved) {
					s.files[resolved] = []byte(text)
					s.ownIncludes(sshDir, text)
				}
			}
		}
	}
}
