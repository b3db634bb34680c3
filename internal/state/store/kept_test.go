package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAnInterruptedRetirementLosesNothing(t *testing.T) {
	s, id := Store{State: t.TempDir()}, ID{DefaultNamespace, "box"}
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	box, err := s.Sandbox(id, "/project", false)
	check(err)
	talk := filepath.Join(box.Home(), "talks", "first")
	write := func(content string) {
		check(errors.Join(os.MkdirAll(filepath.Dir(talk), 0o700), os.WriteFile(talk, []byte(content), 0o600)))
	}
	write("old")
	check(moveMatching(box.Dir, s.ArchiveDir("/project", id), []string{HomeName, "talks"}))
	write("new")

	_, err = s.Sandbox(id, "/project", false)
	check(err)
	names, _ := filepath.Glob(talk + "*")
	var got []string
	for _, name := range names {
		content, _ := os.ReadFile(name)
		got = append(got, string(content))
	}
	if !slices.Equal(got, []string{"new", "old"}) || len(s.ArchiveDirs(id)) != 0 {
		t.Errorf("the home has %q, and %q is still kept", got, s.ArchiveDirs(id))
	}
}
