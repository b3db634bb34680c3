package rules

import (
	"crypto/rand"
	"strings"
)

// ConflictMark starts the suffix that the sandbox's version of a file gets when both sides have changed the file.
const ConflictMark = ".paddock-sync-"

// NewConflictSuffix returns [ConflictMark] followed by a short random word.
func NewConflictSuffix() string {
	return ConflictMark + strings.ToLower(rand.Text()[:6])
}
