package agent

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// readInstructions returns the text that goes before the sandbox's prompt: the first of the user's files that has
// content, and then the file in the private home that the mount at inside will cover.
func (b *mountBuilder) readInstructions(candidates []configPath, inside string) string {
	var parts []string
	for _, p := range candidates {
		path := p.onHost(b.host)
		_, own, err := b.readHostFile(path)
		if err != nil {
			b.noteSkipped(path, err)
		} else if own != "" {
			parts = append(parts, own, "\n\n")
			b.addImports(own, filepath.Dir(path), filepath.Dir(inside), maxImportDepth)
			break
		}
	}
	if covered, err := readPrivate(b.home, inside, maxInstructions); err == nil && len(covered) > 0 {
		parts = append(parts, string(covered), "\n\n")
	}
	return strings.Join(parts, "")
}

// readHostFile returns the real path of a file of instructions, and its content without surrounding space.
func (b *mountBuilder) readHostFile(path string) (source, content string, err error) {
	if source, _, err = b.host.Resolve(path); err != nil {
		return "", "", err
	}
	data, err := safefs.ReadFile(os.OpenFile, source, maxInstructions)
	return source, strings.TrimSpace(string(data)), err
}

// addImports mounts the Markdown files in the user's home that content refers to as @PATH, and those that they refer
// to, up to depth levels. A relative PATH starts at hostDir on the host, and at insideDir in the private home.
func (b *mountBuilder) addImports(content, hostDir, insideDir string, depth int) {
	for word := range strings.FieldsSeq(content) {
		name, ok := strings.CutPrefix(strings.TrimRight(word, ".,;:)"), "@")
		if !ok || !isMarkdown(name) || depth == 0 || len(b.mounts) >= maxMounts {
			continue
		}
		path, inside := filepath.Join(hostDir, name), filepath.Join(insideDir, name)
		for _, home := range []string{"~", b.host.Home, b.host.RealHome} {
			if rest, ok := strings.CutPrefix(name, home+"/"); ok {
				name = rest
				path = filepath.Join(b.host.RealHome, rest)
				inside = filepath.Clean(rest)
			}
		}
		target := filepath.Join(b.host.RealHome, inside)
		if filepath.IsAbs(name) || !filepath.IsLocal(inside) || !b.host.Trusts(target) || b.isMounted(target) {
			continue
		}
		source, imported, err := b.readHostFile(path)
		if err == nil && !isMarkdown(source) {
			err = errBadLinkTarget
		}
		if err != nil {
			b.noteSkipped(path, err)
			continue
		}
		b.mounts = append(b.mounts, b.bind(source, inside))
		b.addImports(imported, filepath.Dir(path), filepath.Dir(inside), depth-1)
	}
}
