// Package guess reads shell lines for hints. No decision may rest on it.
package guess

import (
	"path"
	"slices"
	"strings"
)

// NeedsGit guesses whether a line runs git or touches a repository's own files.
func NeedsGit(line string) bool {
	// What these are given may be a command in its turn.
	const runners = " ! bash command do elif else env eval exec find if nice nohup sh sudo then time timeout until watch while xargs zsh "
	for command := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(";&|(){}`\n", r) }) {
		first, runs := true, false
		for word := range strings.FieldsFuncSeq(command, func(r rune) bool { return strings.ContainsRune(" \t\"'\\<>", r) }) {
			name := path.Base(word)
			isGit := name == "git" || name == "gh" || name == "pre-commit" || strings.HasPrefix(name, "git-")
			if (first || runs) && isGit || slices.Contains(strings.Split(word, "/"), ".git") {
				return true
			}
			if first && !strings.Contains(word, "=") {
				first, runs = false, strings.Contains(runners, " "+name+" ")
			}
		}
	}
	return false
}
