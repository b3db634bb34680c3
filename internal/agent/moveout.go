package agent

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// maxBackups limits the names that are looked at in a directory that may hold Claude Code's backups.
	maxBackups = 2000
	// geminiKeyFile is where Gemini CLI keeps a key that was typed into it. Any program inside can decrypt it.
	geminiKeyFile = ".gemini/gemini-credentials.json"
	// maxGeminiKeyFile limits that file, which holds a few tokens.
	maxGeminiKeyFile = 1 << 20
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
	report := func(name string, outcome []string, err error) {
		if err != nil {
			outcome = []string{msg.Escape(fmt.Sprintf("warning: ~/%s in the sandbox holds a credential that could not be moved out: %v", name, err))}
		}
		notices = append(notices, outcome...)
	}
	for _, p := range All() {
		p.movedLogins = dir
		for _, file := range p.login.files {
			outcome, err := p.moveOut(h, home, file.inHome())
			report(file.inHome(), outcome, err)
		}
		if p.login.format == spec.GeminiLogin {
			outcome, err := p.moveGeminiKey(h, home)
			report(geminiKeyFile, outcome, err)
		}
	}
	return notices, nil
}

// moveOut moves the credentials in one file of the home. If it had any, moveOut says what has become of them.
func (p Profile) moveOut(h host.Host, home *os.Root, name string) ([]string, error) {
	content, _ := readPrivate(home, name, login.MaxStore) // An agent did not write what cannot be read so.
	credentials, rest := login.Split(p.login.format, blankComments(content))
	if credentials == nil {
		return nil, nil
	}
	credentials, hadCopy := login.DropCopies(p.login.format, credentials, p.hostCredentials(h))
	if hadCopy {
		if err := os.WriteFile(p.copyMarker(), nil, 0o600); err != nil {
			return nil, err
		}
	}
	outcome := []string{"removed a copy of your login from ~/" + name + " in the sandbox; paddock serves the original"}
	if credentials != nil {
		if err := login.Add(context.Background(), p.movedStore(), credentials); err != nil {
			return nil, err
		}
		outcome = p.describeMove(h, name)
	}
	if err := replaceOrRemove(home, name, rest); err != nil {
		return nil, err
	}
	return outcome, p.cleanBackups(home, name)
}

// describeMove says that the credentials in a file have been moved, and what to do about those that cannot be served.
func (p Profile) describeMove(h host.Host, name string) []string {
	line := "moved the credentials in ~/" + name + " out of the sandbox's reach"
	served, notices := p.readMovedLogins(h)
	if len(served) > 0 {
		line += "; they serve it from there, if nothing else pays"
	}
	return append([]string{line}, notices...)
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

// moveGeminiKey moves Gemini CLI's encrypted file, and takes the API key from it. The file is kept whole, under a name
// that no later one takes, because it may hold the secrets of extensions too.
func (p Profile) moveGeminiKey(h host.Host, home *os.Root) ([]string, error) {
	content, _ := readPrivate(home, geminiKeyFile, maxGeminiKeyFile)
	if len(bytes.TrimSpace(content)) == 0 {
		return nil, nil
	}
	sum := sha256.Sum256(content)
	kept := filepath.Join(p.movedLogins, fmt.Sprintf("%s.%x.encrypted", p.Name, sum[:8]))
	if err := os.WriteFile(kept, content, 0o600); err != nil {
		return nil, err
	}
	for _, name := range namesInside(h) {
		key := login.GeminiKey(content, layout.Hostname, name)
		if key == nil {
			continue
		}
		if err := login.Add(context.Background(), p.movedStore(), key); err != nil {
			return nil, err
		}
		return p.describeMove(h, geminiKeyFile), home.Remove(geminiKeyFile)
	}
	notice := fmt.Sprintf("moved ~/%s out of the sandbox's reach, to %s\n  paddock finds no API key in it; store yours with paddock auth set %s",
		geminiKeyFile, msg.Escape(kept), p.Name)
	return []string{notice}, home.Remove(geminiKeyFile)
}

// namesInside returns the names that the user may have had in a sandbox.
func namesInside(h host.Host) []string {
	names := []string{h.Getenv("USER"), "root"}
	if current, err := user.Current(); err == nil {
		names = slices.Insert(names, 0, current.Username)
	}
	return slices.Compact(names)
}

// hostCredentials returns all that the agent's stores on the host hold.
func (p Profile) hostCredentials(h host.Host) (all []login.Credential) {
	for _, store := range p.login.hostStores(h) {
		own, _ := login.Read(context.Background(), h, store) // A store that cannot be read has nothing to protect.
		all = append(all, own...)
	}
	return all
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
