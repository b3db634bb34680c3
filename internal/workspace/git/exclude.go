package git

import (
	"slices"
	"strings"
)

// These comments delimit the blocks of lines that paddock manages in an ignore file.
const (
	blockStart = "# paddock begin "
	blockEnd   = "# paddock end "
)

// excludePatterns returns the lines of an ignore file that match these paths.
func excludePatterns(names []string) []string {
	escaper := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")
	patterns := make([]string, len(names))
	for i, name := range names {
		patterns[i] = "/" + escaper.Replace(name)
	}
	return patterns
}

// setBlock returns the content of an ignore file with the block named tag set to these lines. With no lines, the block
// is removed.
func setBlock(content, tag string, lines []string) string {
	start, end := blockStart+tag+"\n", blockEnd+tag+"\n"
	block := ""
	if len(lines) > 0 {
		block = start + joinLines(lines) + end
	}
	before, rest, found := strings.Cut(content, start)
	if !found && block != "" && before != "" && !strings.HasSuffix(before, "\n") {
		before += "\n"
	}
	_, after, ended := strings.Cut(rest, end)
	if !ended {
		after = rest
	}
	return before + block + after
}

// userExcludes returns the lines of the user's info/exclude, without the blocks of the Mirror that has this id. The
// lines are written to another ignore file byte for byte, so they are not decoded.
func userExcludes(content, id string) []string {
	var lines []string
	ours := false
	for _, line := range splitLines(strings.TrimPrefix(content, "\ufeff")) {
		if strings.HasPrefix(line, blockStart) || strings.HasPrefix(line, blockEnd) {
			ours = strings.HasPrefix(line, blockStart+id)
		} else if !ours {
			lines = append(lines, line)
		}
	}
	return lines
}

// copyExcludes copies the user's info/exclude into a block of the sandbox's info/exclude. The sandbox's own lines never
// land.
func (p *gitDirPair) copyExcludes() error {
	ours, err := p.user.readText(excludeFile, maxConfigSize)
	if err != nil {
		return err
	}
	return p.copy.edit(excludeFile, func(content string) string { return setBlock(content, "user", userExcludes(ours, p.id)) })
}

// standInFiles returns the files of this working tree in which the sandbox sees stand-ins.
func (p *gitDirPair) standInFiles() []string {
	var names []string
	for _, name := range p.WithStandIns {
		if name, ok := strings.CutPrefix(name, p.worktreePrefix()); ok && p.worktree != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// excludeStandIns keeps `git add -A` in the sandbox from staging a file that contains stand-ins.
func (p *gitDirPair) excludeStandIns() error {
	return p.common.copy.edit(excludeFile, func(content string) string {
		return setBlock(content, "stand-ins-"+p.record.id(), excludePatterns(p.standInFiles()))
	})
}
