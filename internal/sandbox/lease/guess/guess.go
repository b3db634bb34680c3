// Package guess makes rough guesses about shell command lines, in order to choose a hint for the user. It does not
// parse the shell's syntax, so no security decision may depend on it. Its only function is [NeedsGit].
package guess

import (
	"path"
	"slices"
	"strings"
)

// NeedsGit guesses whether a command line runs git, or touches the files in a .git directory.
func NeedsGit(line string) bool {
	// The arguments of these commands and keywords may themselves be a command.
	const runners = " ! bash command do elif else env eval exec find if nice nohup sh sudo then time timeout until watch while xargs zsh "
	isSeparator := func(r rune) bool { return strings.ContainsRune(";&|(){}`\n", r) }
	endsWord := func(r rune) bool { return strings.ContainsRune(" \t\"'\\<>", r) }
	for command := range strings.FieldsFuncSeq(line, isSeparator) {
		// first stays true over leading NAME=value words. runs is set if the command is one of runners.
		first, runs := true, false
		for word := range strings.FieldsFuncSeq(command, endsWord) {
			name := path.Base(word)
			isGit := name == "git" || name == "gh" || name == "pre-commit" || strings.HasPrefix(name, "git-")
			mayBeProgram := first || runs
			inGitDir := slices.Contains(strings.Split(word, "/"), ".git")
			if mayBeProgram && isGit || inGitDir {
				return true
			}
			if first && !strings.Contains(word, "=") {
				first, runs = false, strings.Contains(runners, " "+name+" ")
			}
		}
	}
	return false
}
