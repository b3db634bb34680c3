package agent

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/agent/usersetup"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// maxCarriedFiles limits the settings files that a record may name.
const maxCarriedFiles = 200

// A carryRecord remembers what a private home was last given of the user's set-up. It is kept in that home, so that it
// lasts exactly as long as the files that it describes. By changing it, the sandbox can affect only its own settings.
type carryRecord struct {
	// Files holds each file's settings as they came from the user.
	Files map[string]json.RawMessage `json:"files"`
	// Named lists what the user has been told stays outside.
	Named []string `json:"named"`
}

// updateRecord lets change edit the agent's carryRecord, and writes it back if it differs. A record that is lost or
// cannot be written does little harm: the user's settings win once more.
func (p Profile) updateRecord(home *os.Root, change func(*carryRecord)) {
	name := ".local/state/paddock-setup/" + p.Name + ".json"
	var record carryRecord
	data, _ := readPrivate(home, name, maxSettings)
	err := json.Unmarshal(data, &record)
	if err != nil || record.Files == nil || len(record.Files) > maxCarriedFiles {
		record = carryRecord{Files: map[string]json.RawMessage{}}
	}
	before, _ := json.Marshal(record) // Its raw parts are valid JSON.
	change(&record)
	after, _ := json.Marshal(record)
	if !bytes.Equal(before, after) {
		_ = safefs.ReplaceFile(home, name, after)
	}
}

// nameOnce returns a notice for those of the lines that the user has not been shown.
func (r *carryRecord) nameOnce(title string, lines []string) []string {
	lines = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(r.Named, line) })
	if len(lines) == 0 {
		return nil
	}
	r.Named = append(r.Named, lines...)
	return []string{"of your set-up of " + title + ", this stays outside:\n  " + strings.Join(lines, "\n  ")}
}

// carrySettings merges the user's settings into the private home, and returns notices. It never prevents a start.
func (p Profile) carrySettings(s Setup) (notices []string) {
	setup := s.Spec.AgentSetup
	if setup.Agent != p.Name {
		return nil
	}
	p.updateRecord(s.Home, func(record *carryRecord) {
		// A file that the user has removed is in the record only.
		wanted := map[string]json.RawMessage{}
		for name := range record.Files {
			wanted[name] = nil
		}
		for _, file := range setup.Files {
			wanted[file.Name] = usersetup.Fill(file, s.StandIns)
			if file.JSON == nil {
				delete(wanted, file.Name)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			moved, err := mergeFile(s.Home, name, record.Files[name], wanted[name])
			notices = append(notices, moved...)
			switch {
			case wanted[name] == nil:
				delete(record.Files, name)
			case err != nil:
				notices = append(notices, msg.Escape(fmt.Sprintf("your settings are not brought to ~/%s in the sandbox: %v", name, err)))
			default:
				record.Files[name] = wanted[name]
			}
		}
		notices = append(notices, record.nameOnce(p.Title, setup.LeftOut)...)
	})
	return notices
}

// mergeFile merges one file. It moves a damaged one aside, as seedFile does.
func mergeFile(home *os.Root, name string, before, now json.RawMessage) (notices []string, err error) {
	var merged []byte
	inside, err := readPrivate(home, name, maxSettings)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		merged, err = usersetup.Merge(name, before, now, inside)
	}
	if now != nil && (errors.Is(err, safefs.ErrIrregular) || errors.Is(err, usersetup.ErrDamaged)) {
		aside := name + ".damaged-" + rand.Text()[:8]
		notice := msg.Escape(fmt.Sprintf("~/%s in the sandbox is %v; it is kept as ~/%s", name, err, aside))
		if err := home.Rename(name, aside); err != nil {
			return nil, err
		}
		notices = []string{notice}
		merged, err = usersetup.Merge(name, nil, now, nil)
	}
	if err != nil || merged == nil {
		return notices, err
	}
	return notices, safefs.ReplaceFile(home, name, merged)
}

// addSetup mounts the scripts and plugins of the user's set-up, and returns notices.
func (p Profile) addSetup(b *mountBuilder, s Setup) (notices []string) {
	setup := s.Spec.AgentSetup
	requested := setup.Agent == p.Name
	if !requested {
		// A sandbox that stays up gets the mounts of every agent.
		setup = p.UserSetup(s.Host, s.Spec, nil).AgentSetup
	}
	paths := slices.DeleteFunc(slices.Clone(setup.Paths), func(path spec.AgentPath) bool {
		return b.isMounted(path.Guest) || isOnSearchPath(s, path.Guest)
	})
	mounts, leftOut := usersetup.Mounts(s.Host, paths)
	b.mounts = append(b.mounts, mounts...)
	for _, dir := range setup.EntryDirs {
		b.removeEmptyEntries(dir)
	}
	if requested && len(leftOut) > 0 {
		p.updateRecord(s.Home, func(record *carryRecord) { notices = record.nameOnce(p.Title, leftOut) })
	}
	return notices
}

// isOnSearchPath reports whether path is a program on the user's PATH, which the sandbox has with all that it needs.
func isOnSearchPath(s Setup, path string) bool {
	found, err := s.Host.LookPath(filepath.Base(path))
	return err == nil && found == path && !s.Spec.OnImage()
}

// removeEmptyEntries removes the mount points of plugins and scripts that the user no longer has. The agent would
// report each as broken.
func (b *mountBuilder) removeEmptyEntries(guest string) {
	if !host.Within(b.host.RealHome, guest) {
		return
	}
	dir := strings.TrimPrefix(guest, b.host.RealHome+"/")
	if _, err := lstatPrivate(b.home, dir); err != nil {
		return
	}
	f, err := b.home.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer f.Close()
	names, _ := f.Readdirnames(maxMounts) // Entries that cannot be listed are left alone.
	for _, name := range names {
		info, err := b.home.Lstat(filepath.Join(dir, name))
		if err == nil && (info.IsDir() || info.Size() == 0) && !b.isMounted(filepath.Join(guest, name)) {
			_ = b.home.Remove(filepath.Join(dir, name)) // This fails for a directory that holds anything.
		}
	}
}
