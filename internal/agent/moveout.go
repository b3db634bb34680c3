package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// maxBackups limits the names that are looked at in a directory that may hold Claude Code's backups.
	maxBackups = 2000
	// geminiKeyFile is where Gemini CLI keeps a key that was typed into it. Any program inside can decrypt it.
	geminiKeyFile = ".gemini/gemini-credentials.json"
)

// MoveLoginsOut moves the logins and keys that agents have saved in a sandbox's private home to dir, which no sandbox
// can see. An earlier paddock let agents log in inside, and a user can still type a key into one. What is moved serves
// that sandbox alone, since the sandbox may have planted it. MoveLoginsOut returns notices for the user.
func MoveLoginsOut(h host.Host, homeDir, dir string) (notices []string, err error) {
	home, err := os.OpenRoot(homeDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer home.Close()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := safefs.LockPath(dir, safefs.Exclusive)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	// The sandbox controls these files, so a problem with one is only a notice, and never prevents a start.
	report := func(name, outcome string, moved bool, err error) {
		if err != nil {
			notices = append(notices, msg.Escape(fmt.Sprintf("warning: ~/%s in the sandbox holds a credential that could not be moved out: %v", name, err)))
		} else if moved {
			notices = append(notices, fmt.Sprintf("moved the credentials in ~/%s out of the sandbox's reach; %s", name, outcome))
		}
	}
	for _, p := range All() {
		p.movedLogins = dir
		for _, file := range p.login.files {
			moved, err := p.moveOut(h, home, file.inHome())
			report(file.inHome(), "they serve it from there", moved, err)
		}
	}
	moved, err := moveGeminiKey(home, dir)
	report(geminiKeyFile, "store the key again with paddock auth set gemini", moved, err)
	return notices, nil
}

// moveOut moves the credentials in one file of the home, and reports whether it had any.
func (p Profile) moveOut(h host.Host, home *os.Root, name string) (bool, error) {
	content, _ := readPrivate(home, name, login.MaxStore) // An agent did not write what cannot be read so.
	credentials, rest := login.Split(p.login.format, content)
	if credentials == nil {
		return false, nil
	}
	var err error
	if p.isCopyOfHostLogin(h, credentials) {
		// A second store for one refresh token would log the host out, so the copy is dropped.
		err = os.WriteFile(p.copyMarker(), nil, 0o600)
	} else {
		err = login.Add(context.Background(), p.movedStore(), credentials)
	}
	if err != nil {
		return false, err
	}
	if err := replaceOrRemove(home, name, rest); err != nil {
		return false, err
	}
	return true, p.cleanBackups(home, name)
}

func replaceOrRemove(home *os.Root, name string, content []byte) error {
	if content == nil {
		return home.Remove(name)
	}
	return safefs.ReplaceFile(home, name, content)
}

// cleanBackups takes the credentials out of the backups that Claude Code keeps of a file.
func (p Profile) cleanBackups(home *os.Root, name string) (err error) {
	for _, dir := range []string{path.Dir(name), ".claude/backups"} {
		for _, entry := range listPrivate(home, dir) {
			if !strings.HasPrefix(entry, path.Base(name)+".") {
				continue
			}
			backup := path.Join(dir, entry)
			content, _ := readPrivate(home, backup, login.MaxStore)
			credentials, rest := login.Split(p.login.format, content)
			if credentials != nil {
				err = errors.Join(err, replaceOrRemove(home, backup, rest))
			}
		}
	}
	return err
}

// listPrivate returns up to maxBackups names from a directory of the home, or none if it is no directory.
func listPrivate(home *os.Root, dir string) []string {
	if _, err := lstatPrivate(home, dir); err != nil {
		return nil
	}
	f, err := home.OpenFile(dir, safefs.DirFlags, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(maxBackups)
	return names
}

// moveGeminiKey moves Gemini CLI's encrypted file as it is. paddock does not decrypt it.
func moveGeminiKey(home *os.Root, dir string) (bool, error) {
	content, _ := readPrivate(home, geminiKeyFile, login.MaxStore)
	if len(bytes.TrimSpace(content)) == 0 {
		return false, nil
	}
	if err := os.WriteFile(filepath.Join(dir, "gemini.encrypted"), content, 0o600); err != nil {
		return false, err
	}
	return true, home.Remove(geminiKeyFile)
}

// isCopyOfHostLogin reports whether credentials hold the user's own login, as an earlier `paddock auth import` copied it.
func (p Profile) isCopyOfHostLogin(h host.Host, credentials []byte) bool {
	found := login.Parse(p.login.format, credentials)
	for _, store := range p.login.hostStores(h) {
		own, _ := login.Read(context.Background(), h, store) // A store that cannot be read has nothing to protect.
		if len(own) > 0 && len(found) == 1 && own[0].SameLogin(found[0]) {
			return true
		}
	}
	return false
}

// copyMarker returns the file that records that the user had put a copy of their login in this sandbox.
func (p Profile) copyMarker() string { return filepath.Join(p.movedLogins, p.Name+".uses-host") }

// hadCopyOfHostLogin reports whether the sandbox goes on using the user's login for that reason.
func (p Profile) hadCopyOfHostLogin() bool {
	_, err := os.Stat(p.copyMarker())
	return p.movedLogins != "" && !p.login.perProvider && err == nil
}

func (p Profile) movedStore() spec.LoginStore {
	return spec.LoginStore{Format: p.login.format, File: filepath.Join(p.movedLogins, p.Name+".json")}
}

func (p Profile) readMovedLogins(h host.Host) ([]servedLogin, []string) {
	if p.movedLogins == "" || p.login.serve == nil {
		return nil, nil
	}
	logins, notices := p.login.read(h, p.movedStore())
	for i := range logins {
		logins[i].title += " that was made in this sandbox"
	}
	return logins, notices
}
