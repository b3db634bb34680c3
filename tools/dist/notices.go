package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const noticesFile = "share/doc/paddock/THIRD_PARTY_NOTICES"

// A linkedPackage is what go list says of a package. Module is nil for one of the standard library.
type linkedPackage struct {
	Dir, ImportPath string
	Module          *struct {
		Path, Version, Dir string
		Main               bool
	}
}

// notices holds the text of licences and notices, by module and path.
type notices map[string][]byte

// thirdPartyNotices returns the licences and notices of all that is linked into a program for any of some systems.
func thirdPartyNotices(program, arch string, systems ...string) ([]byte, error) {
	found := notices{}
	for _, goos := range slices.Compact(systems) {
		cmd := exec.Command("go", "list", "-deps", "-json=Dir,ImportPath,Module", program)
		cmd.Env, cmd.Stderr = buildEnv(goos, arch), os.Stderr
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		for list := json.NewDecoder(bytes.NewReader(out)); list.More(); {
			var p linkedPackage
			if err := list.Decode(&p); err != nil {
				return nil, err
			}
			if err := found.add(p); err != nil {
				return nil, err
			}
		}
	}
	text := []byte("paddock contains code from the projects below. These are their licences and notices.\n")
	for _, name := range slices.Sorted(maps.Keys(found)) {
		text = fmt.Appendf(text, "\n======== %s\n\n%s\n", name, bytes.TrimRight(found[name], "\r\n"))
	}
	return text, nil
}

// add looks in each directory from a package's up to its module's, since code that a module has borrowed has its own licence.
func (n notices) add(p linkedPackage) error {
	owner, top := "go", strings.TrimSuffix(p.Dir, "/src/"+p.ImportPath)
	if p.Module != nil {
		if p.Module.Main {
			return nil
		}
		owner, top = p.Module.Path+"@"+p.Module.Version, p.Module.Dir
	}
	licensed := false
	for dir := p.Dir; top != "" && strings.HasPrefix(dir, top); dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			isLicence := isNamed(entry, "LICENSE", "LICENCE", "COPYING", "UNLICENSE")
			if !isLicence && !isNamed(entry, "NOTICE", "PATENTS", "COPYRIGHT") {
				continue
			}
			text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			if err != nil {
				return err
			}
			n[path.Join(owner, dir[len(top):], entry.Name())] = text
			licensed = licensed || isLicence
		}
	}
	if !licensed {
		return fmt.Errorf("%s has no licence in %s, so it cannot be shipped", owner, top)
	}
	return nil
}

// isNamed reports whether an entry is a document whose name starts with one of some words, in any case.
func isNamed(entry os.DirEntry, words ...string) bool {
	name := strings.ToUpper(entry.Name())
	return !entry.IsDir() && path.Ext(name) != ".GO" && slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(name, word) })
}
