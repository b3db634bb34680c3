package git

import (
	"cmp"
	"errors"
	"os/exec"
	"strings"
)

const (
	// oldOddities are the faults in a name or a date that old tools wrote. Real histories have them, so a fetch may bring them.
	oldOddities = " badDate badDateOverflow badEmail badName badTimezone missingEmail missingNameBeforeEmail missingSpaceBeforeDate" +
		" missingSpaceBeforeEmail zeroPaddedDate multipleAuthors "
	// unsafeNames are faults of a tree of which git only warns, though a server that checks will refuse them.
	unsafeNames = " hasDot hasDotdot hasDotgit fullPathname emptyName "
)

// malformed has git check the form of all objects in a store that borrows from no other. It returns the complaint
// about each one that is at fault. With fetched, the oldOddities pass.
func (s *objectStore) malformed(fetched bool) (map[string]string, error) {
	_, complaints, err := s.whole().output(nil, "-c", "core.commitGraph=false", "-c", "core.multiPackIndex=false", "fsck", "--no-dangling", "--no-progress")
	var exit *exec.ExitError
	if err != nil && (!errors.As(err, &exit) || !exit.Exited()) {
		return nil, err
	}
	faults, explained := parseFsck(complaints, s.hashSize, fetched)
	if err != nil && !explained {
		return nil, err
	}
	return faults, nil
}

// parseFsck reads what `git fsck` has printed. explained says that it ran to the end, and named an object with an error.
func parseFsck(complaints string, hashSize int, fetched bool) (faults map[string]string, explained bool) {
	faults = map[string]string{}
	for _, line := range splitLines(complaints) {
		// The usual form is "error in KIND HASH: FAULT: TEXT".
		_, complaint, _ := strings.Cut(line, ": ")
		fault, _, _ := strings.Cut(complaint, ":")
		isError := strings.HasPrefix(line, "error")
		// The blob of a .gitmodules may well have landed earlier.
		passes := fault == "gitmodulesMissing" || fetched && hasWord(oldOddities, fault) || !isError && !hasWord(unsafeNames, fault)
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
