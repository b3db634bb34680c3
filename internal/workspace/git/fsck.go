package git

import (
	"cmp"
	"errors"
	"os/exec"
	"strings"
)

const (
	// legacyFsckIDs are the fsck messages about malformed names and dates that old tools wrote. Real histories contain
	// such objects, so a fetch may bring them in.
	legacyFsckIDs = " badDate badDateOverflow badEmail badName badTimezone missingEmail missingNameBeforeEmail missingSpaceBeforeDate" +
		" missingSpaceBeforeEmail zeroPaddedDate multipleAuthors "
	// unsafePathFsckIDs are the fsck messages about paths in a tree. Git only warns about them, but a server that
	// checks objects refuses them.
	unsafePathFsckIDs = " hasDot hasDotdot hasDotgit fullPathname emptyName "
)

// An fsckMode says whether the problems in legacyFsckIDs are accepted.
type fsckMode int

const (
	fsckStrict      fsckMode = iota // This is for objects that the sandbox has just created.
	fsckAllowLegacy                 // This is for objects that may have been fetched or cloned.
)

// fsck runs `git fsck` on a store that has no alternates. It returns git's complaint for each malformed object.
func (s *objectStore) fsck(mode fsckMode) (map[string]string, error) {
	_, complaints, err := s.withoutPromisor().output(nil, "-c", "core.commitGraph=false", "-c", "core.multiPackIndex=false", "fsck", "--no-dangling", "--no-progress")
	var exit *exec.ExitError
	if err != nil && (!errors.As(err, &exit) || !exit.Exited()) {
		return nil, err
	}
	faults, explained := parseFsck(complaints, s.hashSize, mode)
	if err != nil && !explained {
		return nil, err
	}
	return faults, nil
}

// parseFsck parses the standard error of `git fsck`. explained is true if git ran to the end and reported an error in
// some object, which accounts for a non-zero exit status.
func parseFsck(complaints string, hashSize int, mode fsckMode) (faults map[string]string, explained bool) {
	faults = map[string]string{}
	for _, line := range splitLines(complaints) {
		// The usual form is "error in KIND HASH: FAULT: TEXT".
		_, complaint, _ := strings.Cut(line, ": ")
		fault, _, _ := strings.Cut(complaint, ":")
		isError := strings.HasPrefix(line, "error")
		isAllowedLegacy := mode == fsckAllowLegacy && hasWord(legacyFsckIDs, fault)
		isHarmlessWarning := !isError && !hasWord(unsafePathFsckIDs, fault)
		// A .gitmodules blob may be missing from this store because it landed earlier.
		passes := fault == "gitmodulesMissing" || isAllowedLegacy || isHarmlessWarning
		for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ' ' || r == ':' }) {
			if isHexHash(word, hashSize) {
				explained = explained || isError
				if !passes && faults[word] == "" {
					faults[word] = cmp.Or(strings.TrimPrefix(complaint, word+": "), line)
				}
				break
			}
		}
	}
	return faults, explained && !strings.Contains("\n"+complaints, "\nfatal: ")
}
