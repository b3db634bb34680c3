package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestUnknownWall(t *testing.T) {
	t.Setenv("PADDOCK_LAB_WALL", "hedge")
	if w, err := chosenWall(); err == nil {
		t.Errorf("chose %v", w)
	}
}

func TestWallFlagsReachSandboxVerbs(t *testing.T) {
	dir := t.TempDir()
	paddock := filepath.Join(dir, "paddock")
	if err := os.WriteFile(paddock, []byte("#!/bin/sh\nprintf '%s|' \"$@\"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := (wall{flags: []string{"--wall", "hedge"}}).install(dir); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"run|--wall|hedge|--|a b|": {"run", "--", "a b"},
		"--wall|hedge|":            nil,
		"version|":                 {"version"},
	} {
		if got, err := exec.Command(paddock, args...).Output(); err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v; want %q", args, got, err, want)
		}
	}
}
