package store

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/hint"
)

const (
	recordVersion    = 1
	recordFile       = "record.json"
	defaultNamespace = "default"
	maxNameStem      = 32
)

// Sandbox is the lasting part of a sandbox.
type Sandbox struct {
	// Dir is where it is kept.
	Dir    string
	record record
}

type record struct {
	Version   int       `json:"version"`
	Workspace string    `json:"workspace"`
	Created   time.Time `json:"created"`
	// Seed is random. The stand-ins derive from it, and so tell nothing about any secret's value.
	Seed string `json:"seed"`
}

// NameFor returns the name of a directory's own sandbox.
func NameFor(workspace string) string {
	words := strings.FieldsFunc(strings.ToLower(filepath.Base(workspace)), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	stem := strings.Join(words, "-")
	sum := sha256.Sum256([]byte(workspace))
	return strings.TrimPrefix(stem[:min(len(stem), maxNameStem)]+"-"+hex.EncodeToString(sum[:4]), "-")
}

// Sandbox opens a sandbox, and makes it on first use.
func (s Store) Sandbox(name, workspace string) (Sandbox, error) {
	box := Sandbox{Dir: filepath.Join(s.State, "sandboxes", defaultNamespace, name)}
	if err := os.MkdirAll(box.Home(), 0o700); err != nil {
		return Sandbox{}, hint.With(fmt.Errorf("making the sandbox's home: %w", err), homeHint)
	}
	path := filepath.Join(box.Dir, recordFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		content, err = create(path, record{recordVersion, workspace, time.Now().UTC().Truncate(time.Second), rand.Text()})
	}
	if err != nil {
		return Sandbox{}, hint.With(fmt.Errorf("opening the sandbox's record: %w", err), homeHint)
	}
	err = json.Unmarshal(content, &box.record)
	switch {
	case box.record.Version > recordVersion:
		return Sandbox{}, hint.With(fmt.Errorf("%s was written by a newer paddock", path), "upgrade paddock")
	case err != nil || box.record.Seed == "":
		return Sandbox{}, hint.With(fmt.Errorf("%s is damaged", path), "remove that file; the sandbox's home stays")
	case box.record.Workspace != string([]rune(workspace)): // as JSON keeps a name that is not UTF-8
		return Sandbox{}, hint.With(fmt.Errorf("the sandbox %s belongs to %s", name, box.record.Workspace),
			"rename this directory, or remove "+box.Dir)
	}
	return box, nil
}

// create writes a first record, whole or not at all. If another start was quicker, it returns that one's.
func create(path string, r record) ([]byte, error) {
	content, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return nil, err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return nil, err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(append(content, '\n'))
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(temp.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.ReadFile(path)
}

// Home is the sandbox's private home. The sandbox can write it, so all in it is hostile.
func (b Sandbox) Home() string { return filepath.Join(b.Dir, "home") }

// StandIn returns what the variable of a secret holds inside.
func (b Sandbox) StandIn(name string) string {
	mac := hmac.New(sha256.New, []byte(b.record.Seed))
	mac.Write([]byte(name))
	return "paddock-stand-in-" + hex.EncodeToString(mac.Sum(nil)[:16])
}
