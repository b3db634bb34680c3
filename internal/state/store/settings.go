package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
)

// A Definition is a policy or a namespace that the user applied.
type Definition struct {
	modfile.Block
	// Dir is where its relative paths start.
	Dir Path `json:"dir"`
}

// A Shelf holds the definitions of one kind.
type Shelf struct {
	dir    string
	format format[Definition]
}

// Policies holds the named policies.
func (s Store) Policies() Shelf { return Shelf{dir: filepath.Join(s.State, "policies")} }

// Namespaces holds the namespaces.
func (s Store) Namespaces() Shelf { return Shelf{dir: filepath.Join(s.State, "namespaces")} }

func (s Shelf) path(name string) (string, error) {
	return filepath.Join(s.dir, name+".json"), modfile.CheckName(name)
}

// Get fails with fs.ErrNotExist if there is no such definition.
func (s Shelf) Get(name string) (Definition, error) {
	path, err := s.path(name)
	if err != nil {
		return Definition{}, err
	}
	return s.format.read(path)
}

// Update changes a definition, or makes it.
func (s Shelf) Update(name string, change func(d *Definition, exists bool) error) error {
	path, err := s.path(name)
	if err != nil {
		return err
	}
	return s.format.update(path, change)
}

// Delete fails with fs.ErrNotExist if there is no such definition.
func (s Shelf) Delete(name string) error {
	path, err := s.path(name)
	if err != nil {
		return err
	}
	return s.format.remove(path)
}

// Names lists the definitions, damaged ones too.
func (s Shelf) Names() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok && modfile.CheckName(name) == nil {
			names = append(names, name)
		}
	}
	return names, absentIsFine(err)
}

// SandboxIDs lists the sandboxes that have a record, even one that cannot be read.
func (s Store) SandboxIDs() (ids []ID) {
	// The pattern is sound, and Glob has no other error.
	paths, _ := fs.Glob(os.DirFS(filepath.Join(s.State, "sandboxes")), "*/*/"+recordFile)
	for _, path := range paths {
		if id, err := ParseID(filepath.Dir(path)); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

func absentIsFine(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// trust is the one content of a project's file that the user has trusted last.
type trust struct {
	File   Path   `json:"file"`
	Digest string `json:"digest"`
}

func (s Store) trustPath(file string) string {
	sum := sha256.Sum256([]byte(file))
	return filepath.Join(s.State, "trust", hex.EncodeToString(sum[:16])+".json")
}

// Trusted returns the digest that was trusted for a file, or "".
func (s Store) Trusted(file string) (string, error) {
	t, err := format[trust]{}.read(s.trustPath(file))
	return t.Digest, absentIsFine(err)
}

// Trust records a file's digest. An empty one takes the trust back.
func (s Store) Trust(file, digest string) error {
	if digest == "" {
		return absentIsFine(format[trust]{}.remove(s.trustPath(file)))
	}
	return format[trust]{}.update(s.trustPath(file), func(t *trust, _ bool) error {
		*t = trust{Path(file), digest}
		return nil
	})
}

// keyring is the one document that holds secrets' values.
type keyring struct {
	Keys map[string]string `json:"keys"`
}

func (s Store) keysPath() string { return filepath.Join(s.State, "auth", "keys.json") }

// Keys returns the values that the user stored, by the name of their variable.
func (s Store) Keys() (map[string]string, error) {
	k, err := format[keyring]{}.read(s.keysPath())
	return k.Keys, absentIsFine(err)
}

// ClearKeys removes all stored values, even from a damaged file.
func (s Store) ClearKeys() error { return absentIsFine(format[keyring]{}.remove(s.keysPath())) }

// UpdateKeys changes the stored values.
func (s Store) UpdateKeys(change func(keys map[string]string) error) error {
	return format[keyring]{}.update(s.keysPath(), func(k *keyring, _ bool) error {
		if k.Keys == nil {
			k.Keys = map[string]string{}
		}
		return change(k.Keys)
	})
}
