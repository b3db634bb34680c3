package store

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
)

// A Definition is a policy or a namespace that the user applied.
type Definition struct {
	modfile.Block
	// Dir is the directory against which the definition's relative paths are resolved.
	Dir Path `json:"dir"`
}

// A Shelf is a directory of definitions of one kind.
type Shelf struct {
	dir string
}

// Policies returns the stored policies.
func (s Store) Policies() Shelf { return Shelf{dir: filepath.Join(s.State, "policies")} }

// Namespaces returns the stored namespaces.
func (s Store) Namespaces() Shelf { return Shelf{dir: filepath.Join(s.State, "namespaces")} }

func (s Shelf) path(name string) (string, error) {
	return filepath.Join(s.dir, name+".json"), modfile.CheckName(name)
}

// Get returns a definition, or fails with fs.ErrNotExist.
func (s Shelf) Get(name string) (Definition, error) {
	path, err := s.path(name)
	if err != nil {
		return Definition{}, err
	}
	return definitionFormat().read(path)
}

// Update changes a definition, or creates it.
func (s Shelf) Update(name string, change func(d *Definition, exists bool) error) error {
	path, err := s.path(name)
	if err != nil {
		return err
	}
	return definitionFormat().update(path, change)
}

// Delete removes a definition, or fails with fs.ErrNotExist.
func (s Shelf) Delete(name string) error {
	path, err := s.path(name)
	if err != nil {
		return err
	}
	return definitionFormat().remove(path)
}

// Names lists the definitions, including damaged ones.
func (s Shelf) Names() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok && modfile.CheckName(name) == nil {
			names = append(names, name)
		}
	}
	return names, ignoreNotExist(err)
}

// definitionFormat is the format of a stored policy or namespace.
func definitionFormat() format[Definition] { return format[Definition]{} }
