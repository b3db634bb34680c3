package agent

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent/usersetup"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/charset"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// maxInlineSettings limits a project's file that becomes an argument. Linux allows an argument 128 KiB.
const maxInlineSettings = 100 << 10

// addOverrides returns argv with seeds added to the settings of its last --settings flag, which is the only one that
// Claude Code reads. If that flag names a file, the file's settings take the place of its name.
func addOverrides(s Setup, argv []string, seeds []seed) []string {
	last, value := -1, ""
	for i, arg := range beforeDoubleDash(argv) {
		text, isJoined := strings.CutPrefix(arg, "--settings=")
		if isJoined || i > 0 && argv[i-1] == "--settings" {
			last, value = i, text
		}
	}
	if last < 0 || len(seeds) == 0 {
		return argv
	}
	text := flagSettings(s, value)
	doc, err := parseDocument(text)
	if text == nil || err != nil {
		return argv // Claude Code reads the file inside, or says what is wrong.
	}
	for _, override := range seeds {
		doc.applySeed(override)
	}
	argv = slices.Clone(argv)
	argv[last] = strings.TrimSuffix(argv[last], value) + strings.TrimSpace(string(doc.text))
	return argv
}

// flagSettings returns the JSON that the value of --settings stands for, or nil.
func flagSettings(s Setup, value string) []byte {
	switch own := s.Spec.AgentSetup.FlagSettings; {
	case own != nil:
		return usersetup.Fill(spec.AgentFile{JSON: own}, s.StandIns)
	case strings.HasPrefix(strings.TrimSpace(value), "{"):
		return []byte(value)
	case !filepath.IsAbs(value):
		value = filepath.Join(s.Spec.Dir, value)
	}
	return readShownFile(s, filepath.Clean(value))
}

// readShownFile returns the content of a small file in the workspace, if the sandbox sees it as it is, and else nil.
func readShownFile(s Setup, path string) []byte {
	name, inWorkspace := strings.CutPrefix(path, s.Spec.Workspace+"/")
	// A disk may ignore case.
	covers := func(withheld string) bool {
		return host.Within(strings.ToLower("/"+withheld), strings.ToLower("/"+name))
	}
	if !inWorkspace || slices.ContainsFunc(slices.Concat(s.Withheld.Hidden, s.Withheld.Altered), covers) {
		return nil
	}
	root, err := safefs.OpenReal(s.Spec.Workspace)
	if err != nil {
		return nil
	}
	defer root.Close()
	content, err := root.ReadPath(name)
	if err != nil || content == nil {
		return nil
	}
	defer content.Close()
	// The gate may not have seen the latest version yet, so the content is judged here too.
	if !content.IsRegular() || !content.InMemory() || len(content.Data) > maxInlineSettings || secrets.InContent(content.Data) {
		return nil
	}
	return blankComments([]byte(charset.Decode(content.Data)))
}
