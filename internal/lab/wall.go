package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// An Ability is something that a test relies on, and that not every wall has.
type Ability string

// The abilities.
const (
	HostPrograms Ability = "the host's programs inside"
	HostKernel   Ability = "the host's kernel inside"
)

type wall struct {
	name  string
	flags []string // plain words that select it
	lacks []Ability
}

// chosenWall returns the wall that the run is about.
func chosenWall() (wall, error) {
	walls := []wall{
		{name: "native"},
	}
	name := cmp.Or(os.Getenv("PADDOCK_LAB_WALL"), "native")
	var names []string
	for _, w := range walls {
		if w.name == name {
			return w, nil
		}
		names = append(names, w.name)
	}
	return wall{}, fmt.Errorf("PADDOCK_LAB_WALL is %q, and the walls are: %s", name, strings.Join(names, ", "))
}

// NeedWall skips a test that does not apply to this run's wall. That is no gap in the machine, so it never fails.
func NeedWall(t testing.TB, abilities ...Ability) {
	t.Helper()
	for _, ability := range abilities {
		if slices.Contains(world.wall.lacks, ability) {
			t.Skipf("the %s wall does not have %s", world.wall.name, ability)
		}
	}
}

// install makes dir's paddock start its sandboxes behind this wall. Tests, scripts and terminals all find
// paddock on PATH, so a launcher in the binary's place reaches every one.
func (w wall) install(dir string) error {
	if len(w.flags) == 0 {
		return nil
	}
	launcher := filepath.Join(dir, "paddock")
	if err := os.Rename(launcher, launcher+".real"); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.WriteFile(launcher, fmt.Appendf(nil, `#!/bin/sh
case $1 in
run | shell | claude | codex | opencode | gemini | verify) verb=$1; shift; set -- "$verb" %[1]s "$@" ;;
"" | --) set -- %[1]s "$@" ;;
esac
exec %[2]s.real "$@"
`, strings.Join(w.flags, " "), launcher), 0o755)
}
